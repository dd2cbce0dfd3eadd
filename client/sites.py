"""Stores the settings' sites in the ledger, when they may replace the ones that are there."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace

from ..config.digests import block_digest
from ..config.errors import BadInput
from ..config.jobs.fit import eligible, refusals
from ..config.settings import Settings, here_site, load_settings
from ..config.site import HERE, Site
from ..ledger.editor import Editor, sites_digest
from ..ledger.reader import Reader
from ..ledger.recovery.relocation import moved_logs, relocate, stored_home
from ..lrm.registry import adapter_for, effective
from ..scheduler.planning.reasons import Planned
from ..servers.requirements import external_servers
from ..servers.supervision.state import is_same_folder


def declared_sites(settings: Settings) -> dict[str, Site]:
    return settings.sites | {
        HERE: here_site(settings.home, next((site.pools for site in settings.sites.values()), None))
    }


def apply_sites(
    settings: Settings, sites: Mapping[str, Site], reader: Reader, warn: Callable[[str], None], *, insist: bool
) -> None:
    """Stores the sites in the ledger. Sites that came from another settings file are replaced only if `insist`."""
    editor, path = Editor(reader.store), str(settings.path or "")
    origin = editor.settings_origin()
    if origin == (path, sites_digest(sites), settings.broker.address or ""):
        return
    _follow_move(settings, reader)
    if origin.digest and not (insist or origin.path == path):
        return
    sites = _with_submit_variables(sites, reader, warn, submitting=insist or not origin.digest)
    if origin == (path, sites_digest(sites), settings.broker.address or ""):
        return
    _refuse_if_jobs_lose_sites(sites, reader, origin.path or "", same_file=origin.path == path)
    editor.put_sites(sites, path, settings.broker.address or "")
    # The scheduler would drain these too, but they could first take a job that is meant for the new settings.
    for name, site in sites.items():
        for block in reader.live_blocks(name):
            if not block.is_manual and block.fields.get("settings") != block_digest(site):
                editor.drain_block(block.id, Planned.OUTDATED())


def _follow_move(settings: Settings, reader: Reader) -> None:
    old, new = stored_home(reader), settings.home
    if not old or old == new or is_same_folder(old, new):
        return
    # Several homes may share the user's own servers, so there the logs must show that this one is the old one.
    logs = (os.path.exists(path) for *_, path in moved_logs(reader, old, new))
    if not external_servers(settings) or (not os.path.exists(old) and any(logs)):
        relocate(reader.store, old, new)


def _with_submit_variables(
    sites: Mapping[str, Site], reader: Reader, warn: Callable[[str], None], *, submitting: bool
) -> dict[str, Site]:
    """Variables such as SBATCH_ACCOUNT come from the latest submission, and not from a shell that only looks."""
    old, sites = reader.sites(), dict(sites)
    for name in [name for name in sites.keys() & old.keys() if sites[name].submit_env != old[name].submit_env]:
        site = sites[name]
        if not submitting:
            sites[name] = replace(site, submit_env=adapter_for(site.lrm)(site).submit_variables(old[name].submit_env))
        elif batches := {group.batch for group in reader.snapshot(()).groups}:
            now, before = (" ".join(map("=".join, one.submit_env.items())) or "none" for one in (site, old[name]))
            warn(
                f"{name}: new blocks follow this shell's variables ({now}; before: {before}), also for the "
                f"unfinished batch {min(batches)}. To keep work apart, declare a site for each account or queue"
            )
    return sites


def _refuse_if_jobs_lose_sites(sites: Mapping[str, Site], reader: Reader, old_path: str, *, same_file: bool) -> None:
    old = reader.sites()
    for group in reader.snapshot(()).groups:
        unstarted = group.waiting + group.ready + sum(group.queued.values())
        before, after = (eligible(group.shape, each.values()) for each in (old, sites))
        if not same_file and set(before) - sites.keys():
            source = f"pass --config {old_path}" if old_path else "run it where no settings file applies"
            raise BadInput(
                f"the batch {group.batch} is unfinished and uses the site {min(set(before) - sites.keys())}, which "
                f"these settings lack. To go on with its settings, {source}. To run both, set another namespace under "
                f"[broker]. Or first `pilotq cancel {group.batch}`"
            )
        if unstarted and before and not after:
            why = "; ".join(f"at {name} {why}" for name, why in refusals(group.shape, sites.values()).items())
            raise BadInput(
                f"with the changed settings no site could run the jobs of batch {group.batch}: "
                f"{why or 'their site is gone'}. Undo the change, or first `pilotq cancel {group.batch}`"
            )
    for name in sites.keys() & old.keys():
        reach = {(site.lrm, site.ssh, site.workdir) for site in (sites[name], old[name])}
        if len(reach) > 1 and reader.live_blocks(name):
            raise BadInput(f"the site {name} has blocks, so its lrm, ssh and workdir can't change; `pilotq down` first")


def effective_settings(path: str | os.PathLike[str] | None = None, *, with_sites: bool = True) -> Settings:
    """Returns the settings, with what each site's batch system implies.

    A command that only stops things leaves the sites out, so that a mistake in one of them can't keep it from working.
    """
    settings = load_settings(path)
    sites = settings.sites if with_sites else {}
    return replace(settings, sites={name: effective(site) for name, site in sites.items()})
