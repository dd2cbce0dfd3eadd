"""Finds the sites that have a script's partition, account and the like. Nothing here does any I/O."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...config.errors import BadInput
from ...config.site import Site
from ...model.text import declared_name
from .request import Choice, Request

ALL_SITES = "pilotq"  # The shims show this partition, which stands for them all.


class Chosen(NamedTuple):
    sites: list[Site]
    is_narrowed: bool  # If so, the job must name these sites.
    notes: list[str]


def choose_sites(request: Request, sites: Sequence[Site]) -> Chosen:
    """The queue counts first. Each further choice narrows what is left, unless none of that has it."""
    left, notes, is_narrowed = list(sites), [], False
    for choice in sorted(request.choices, key=lambda choice: (not choice.is_required, choice.kind != "queue")):
        if having := [site for site in left if _has(site, choice)]:
            is_narrowed |= len(having) < len(left) or not any(site.is_default for site in having)
            left = having
        elif choice.is_required:
            raise BadInput(f"{choice.option}: no site keeps to these nodes; make one with this in its `directives`")
        elif (choice.kind, choice.value) != ("queue", ALL_SITES):
            notes.append(f"{choice.option} does not apply: no site has it, and a site's settings hold for all its jobs")
    # A job that names a site may run on its GPU nodes, or where `default_sites` would not send it.
    usual = [site for site in left if site.is_default and (request.gpus or not site.gpus_per_node)]
    return Chosen((usual or left) if is_narrowed else left, is_narrowed, notes)


def _has(site: Site, choice: Choice) -> bool:
    directives = "\n".join(site.directives)
    if choice.kind == "queue":
        own = {declared_name(site.name), *(site.queue or "").split(","), site.submit_env.get("SBATCH_PARTITION")}
        own.update(re.findall(r"(?:^|\s)(?:--partition[= ]|-p ?)(\S+)", directives))
        return bool(own.intersection(choice.value.partition("@")[0].split(",")))
    if choice.kind == "project":
        stated = re.findall(r"(?:^|\s)(?:--account[= ]|-[AP] ?)(\S+)", directives)
        return choice.value in (site.project, site.submit_env.get("SBATCH_ACCOUNT"), *stated)
    return bool(re.search(rf"(?:^|\s)(?:{choice.kind})[= \"']*{re.escape(choice.value)}(?![\w.-])", directives))
