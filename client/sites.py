"""Finds a command's project in the ledger, and keeps its sites there as its settings file has them."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace

from ..config.digests import block_digest
from ..config.errors import BadInput
from ..config.jobs.fit import eligible, refusals
from ..config.projects import Project
from ..config.settings import Settings, here_site, load_settings
from ..config.site import HERE, Site
from ..ledger.editor import Editor
from ..ledger.projects import Projects
from ..ledger.reader import Reader
from ..ledger.recovery.relocation import moved_logs, relocate, stored_home
from ..lrm.registry import adapter_for, effective
from ..model.records import Group
from ..model.text import declared_name
from ..scheduler.planning.reasons import Planned
from ..servers.requirements import external_servers
from ..servers.supervision.state import is_same_folder


def declared_sites(settings: Settings) -> dict[str, Site]:
    return settings.sites | {
        HERE: here_site(settings.home, next((site.pools for site in settings.sites.values()), None))
    }


def borrows_project(settings: Settings) -> bool:
    """A job that has no settings of its own uses those of its batch, and a user of shared servers uses theirs."""
    if "PILOTQ_JOB" in os.environ and settings.is_fallback:
        return True
    return not settings.path and external_servers(settings) is not None


def find_project(settings: Settings, reader: Reader) -> Project:
    """A project that is not in the ledger has no sites."""
    projects = reader.projects()
    if borrows_project(settings):
        if batch := reader.batch(os.environ.get("PILOTQ_JOB", "").partition("/")[0]):
            return projects.of_batch(batch)
        if projects.serving is not None:
            return projects.numbered(projects.serving)
    return projects.of_file(settings.project_path, settings.checksum)


def apply_settings(settings: Settings, reader: Reader, warn: Callable[[str], None], *, submitting: bool) -> Project:
    """Stores the project's sites if they have changed. Other projects stay as they are."""
    if borrows_project(settings) and (borrowed := find_project(settings, reader)).sites:
        return borrowed
    while True:
        projects = reader.projects()
        old = projects.of_file(settings.project_path, settings.checksum)
        if borrows_project(settings) and submitting and projects.paths and not old.sites:
            named = ", ".join(filter(None, projects.paths[:5]))
            raise BadInput(f"several projects use these servers ({named}); pass --config with the one that you mean")
        if not (old.sites or submitting or settings.path or not projects.paths):
            return old  # A look from a folder outside any project makes no new one.
        new = old.with_sites(declared_sites(settings), _holders(reader, old, settings))
        new = replace(new, path=settings.project_path, checksum=settings.checksum)
        address = settings.broker.address or (projects.address if len(projects.paths) > bool(old.sites) else None)
        if _is_in_force(new, projects, address):
            return old
        if _follow_move(settings, reader):
            continue
        sites = _with_submit_variables(new.sites, old, reader, warn, submitting=submitting or not old.sites)
        new = replace(new, sites=sites)
        if _is_in_force(new, projects, address):
            return old
        _refuse_if_jobs_lose_sites(new, old, reader)
        if projects.put(reader.store, new, address):
            _drain_outdated_blocks(new, reader)
            return reader.projects().numbered(new.number)


def _holders(reader: Reader, project: Project, settings: Settings) -> dict[str, int]:
    if settings.sites.keys() <= project.sites.keys():
        return {}
    return {name: site.project_number for name, site in reader.all_sites().items()}


def _is_in_force(project: Project, projects: Projects, address: str | None) -> bool:
    stored = {name: site for name, site in projects.sites.items() if site.project_number == project.number}
    stored |= {HERE: projects.sites[HERE]} if HERE in projects.sites else {}
    known = projects.numbered(project.number)
    is_same_file = (known.path, known.checksum) == (project.path, project.checksum)
    return is_same_file and stored == project.sites and (projects.address or None) == address


def _drain_outdated_blocks(project: Project, reader: Reader) -> None:
    """The scheduler would drain these too, but they could first take a job that is meant for the new settings."""
    for name, site in project.sites.items():
        for block in reader.live_blocks(name):
            if not block.is_manual and block.fields.get("settings") != block_digest(site):
                Editor(reader.store).drain_block(block.id, Planned.OUTDATED())


def _follow_move(settings: Settings, reader: Reader) -> bool:
    """Returns whether the home has moved, and the ledger has now been told."""
    old, new = stored_home(reader), settings.home
    if not old or old == new or is_same_folder(old, new):
        return False
    # Several homes may share the user's own servers, so there the logs must show that this one is the old one.
    logs = (os.path.exists(path) for *_, path in moved_logs(reader, old, new))
    has_moved = not external_servers(settings) or (not os.path.exists(old) and any(logs))
    if has_moved:
        relocate(reader.store, old, new)
    return has_moved


def _with_submit_variables(
    sites: Mapping[str, Site], project: Project, reader: Reader, warn: Callable[[str], None], *, submitting: bool
) -> dict[str, Site]:
    """Variables such as SBATCH_ACCOUNT come from the latest submission, and not from a shell that only looks."""
    old, sites = project.sites, dict(sites)
    for name in [name for name in sites.keys() & old.keys() if sites[name].submit_env != old[name].submit_env]:
        site = sites[name]
        if not submitting:
            sites[name] = replace(site, submit_env=adapter_for(site.lrm)(site).submit_variables(old[name].submit_env))
        elif batches := {group.batch for group in _groups(project, reader)}:
            now, before = (" ".join(map("=".join, one.submit_env.items())) or "none" for one in (site, old[name]))
            warn(
                f"{name}: new blocks follow this shell's variables ({now}; before: {before}), also for the "
                f"unfinished batch {min(batches)}. To keep work apart, declare a site for each account or queue"
            )
    return sites


def _groups(project: Project, reader: Reader) -> list[Group]:
    return [group for group in reader.snapshot(()).groups if group.shape.project == project.number]


def _refuse_if_jobs_lose_sites(new: Project, old: Project, reader: Reader) -> None:
    pools = next(site.pools for name, site in new.sites.items() if name != HERE)
    sites = [replace(site, pools=pools) for site in new.sites.values()]
    for group in _groups(old, reader):
        unstarted = group.waiting + group.ready + sum(group.queued.values())
        if unstarted and eligible(group.shape, old.sites.values()) and not eligible(group.shape, sites):
            why = "; ".join(f"at {declared_name(name)} {why}" for name, why in refusals(group.shape, sites).items())
            raise BadInput(
                f"with the changed settings no site could run the jobs of batch {group.batch}: "
                f"{why or 'their site is gone'}. Undo the change, or first `pilotq cancel {group.batch}`"
            )
    for name in new.sites.keys() & old.sites.keys():
        if new.sites[name].place != old.sites[name].place and reader.live_blocks(name):
            keys = "lrm, context, queue" if old.sites[name].image else "lrm, ssh"
            raise BadInput(
                f"the site {declared_name(name)} has blocks, so its {keys} and workdir can't change; "
                "`pilotq down` first"
            )


def effective_settings(path: str | os.PathLike[str] | None = None, *, with_sites: bool = True) -> Settings:
    """Returns the settings, with what each site's batch system implies.

    A command that only stops things leaves the sites out, so that a mistake in one of them can't keep it from working.
    """
    settings = load_settings(path)
    sites = settings.sites if with_sites else {}
    return replace(settings, sites={name: effective(site) for name, site in sites.items()})
