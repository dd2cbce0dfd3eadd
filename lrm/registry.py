"""Finds adapters by name, among the built-in ones and those that other packages offer."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module

from ..config.errors import BadInput, unknown
from ..config.site import Site, Traits
from .adapter import Adapter
from .launchers import LAUNCHERS

ENTRY_POINTS = "pilotq.lrm"
BUILT_IN = {
    "local": "local:Local",
    "manual": "manual:Manual",
    "slurm": "slurm:Slurm",
    "pbs": "pbs:Pbs",
    "torque": "torque:Torque",
    "sge": "sge:GridEngine",
    "lsf": "lsf:Lsf",
    "htcondor": "htcondor:HTCondor",
    "cobalt": "cobalt:Cobalt",
    "flux": "flux:Flux",
    "kubernetes": "kubernetes.adapter:Kubernetes",
}


def adapter_for(name: str) -> type[Adapter]:
    if name in BUILT_IN:
        module, _, attribute = BUILT_IN[name].partition(":")
        adapter: type[Adapter] = getattr(import_module(f".adapters.{module}", __package__), attribute)
        return adapter
    from importlib.metadata import entry_points

    offered = entry_points(group=ENTRY_POINTS)
    if name not in offered.names:
        raise unknown("lrm", name, BUILT_IN.keys() | offered.names)
    try:
        loaded = offered[name].load()
    except Exception as error:
        raise BadInput(f"the adapter {name!r} ({offered[name].value}) failed to load: {error}") from error
    if not (isinstance(loaded, type) and issubclass(loaded, Adapter)):
        raise BadInput(f"the adapter {name!r} ({offered[name].value}) is no subclass of pilotq.lrm.adapter.Adapter")
    return loaded


def check_site(site: Site) -> None:
    """Raises BadInput for an unknown batch system or launcher, or a setting that the adapter can't honour."""
    adapter = _adapter_of(site)
    try:
        if site.launcher and site.launcher not in LAUNCHERS:
            raise unknown("launcher", site.launcher, LAUNCHERS)
        if any("\0" in text for text in (*site.setup, *site.directives, *site.env.values())):
            raise BadInput("setup, directives and env can't hold a NUL character")
        adapter.check()
    except BadInput as error:
        raise BadInput(f"[sites.{site.name}] {error}") from None


def effective(site: Site) -> Site:
    """Returns a site from the settings with its adapter's defaults, limits and traits. It may raise `BadInput`."""
    site = site.with_defaults(**_adapter_of(site).defaults())
    site = replace(site, submit_env={} if site.ssh else _adapter_of(site).submit_variables(os.environ))
    check_site(site)
    adapter = _adapter_of(site)
    traits = Traits(adapter.one_machine and adapter.submits_blocks, adapter.submits_blocks, adapter.wall_granularity)
    traits = replace(
        traits,
        takes_ranges=adapter.takes_ranges(),
        takes_nodes_back=adapter.takes_nodes_back(),
        renumbers_nodes=adapter.renumbers_nodes(),
        grants_parts=adapter.grants_parts() and not site.exclusive,
    )
    return replace(adapter.effective(), traits=traits).sharing(site.shared_nodes)


def plugin_adapters() -> Iterator[type[Adapter]]:
    """Yields the adapters of plug-ins. One that fails to load is skipped, and is reported only if a site names it."""
    from importlib.metadata import entry_points

    for name in sorted(entry_points(group=ENTRY_POINTS).names - BUILT_IN.keys()):
        with contextlib.suppress(BadInput):
            yield adapter_for(name)


def _adapter_of(site: Site) -> Adapter:
    try:
        return adapter_for(site.lrm)(site)
    except BadInput as error:
        raise BadInput(f"[sites.{site.name}] {error}") from None
