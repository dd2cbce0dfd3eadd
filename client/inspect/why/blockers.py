"""Detects that a batch can't make progress until the user acts, so that waiting for it can stop."""

import re
import time
from collections.abc import Iterator, Mapping

from ....config.errors import PilotqError, Unreachable
from ....config.jobs.fit import eligible
from ....config.site import Site
from ....lrm.advice import advise
from ....model.records import Activity, Group, SiteRecord, Snapshot
from ....model.states import RequestedState
from ...session import Session

_LOOK_SECONDS = 0.5


class Stopped(PilotqError):
    exit_status = Unreachable.exit_status


class Blockers:
    """A client calls `check` or `blocked_shapes` regularly while it waits. Both also warn of new site errors."""

    def __init__(self, session: Session, batch: str) -> None:
        self._session, self._batch = session, batch
        session.hosting.is_waiting = True
        self._looked = time.monotonic()
        self._retried: set[str] = set()
        self._warned: dict[str, str] = {}
        self._pause: str | None = None

    def check(self) -> None:
        """Raises if none of the batch's jobs can go on until the user acts. The jobs are kept."""
        blocked, moving = self._look()
        own = [group for group, _ in blocked if group.batch == self._batch]
        # Jobs that only wait for other batches are stuck once all of those are.
        relevant = [group for group in moving if group.batch == self._batch or not own]
        if blocked and not relevant:
            errors = dict.fromkeys(error for group, error in blocked if group in own or not own)
            raise PilotqError(
                "\n".join([*errors, f"The jobs are kept; after that, `pilotq wait {self._batch}` goes on"])
            )

    def blocked_shapes(self) -> dict[str, str]:
        """Returns the error for each of the batch's shapes that can't run until the user acts."""
        if time.monotonic() - self._looked >= _LOOK_SECONDS:
            self._warn_of_pause()
        return {group.shape_key: error for group, error in self._look()[0] if group.batch == self._batch}

    def _look(self) -> tuple[list[tuple[Group, str]], list[Group]]:
        """Returns the groups that are blocked, each with its error, and those that can go on."""
        reader = self._session.reader
        if reader.requested_state() is RequestedState.DOWN:
            raise Stopped(
                f"pilotq was stopped with `pilotq down`. Every job is kept; `pilotq wait {self._batch}` goes on"
            )
        if time.monotonic() - self._looked < _LOOK_SECONDS:
            return [], []
        self._looked, sites = time.monotonic(), reader.sites()
        if not (records := {name: record for name in sites if (record := reader.site(name)).error}):
            return [], []
        snapshot = reader.snapshot(sites)
        used = {name for group in snapshot.groups for name in eligible(group.shape, sites.values())}
        for name in used & records.keys():
            if not self._is_current(name, records[name]):
                del records[name]
            elif name in self._sites_of_batch(snapshot, sites):
                self._warn(sites[name], records[name])
        active = [
            group for group in snapshot.groups if not group.paused and (group.ready or group.queued or group.running)
        ]
        errors = [(group, "\n".join(_errors(group, sites, records, snapshot))) for group in active]
        return [pair for pair in errors if pair[1]], [group for group, error in errors if not error]

    def _warn_of_pause(self) -> None:
        record = self._session.reader.batch(self._batch)
        before, self._pause = self._pause, record.paused if record else None
        if self._pause and self._pause != before:
            self._session.warn(f"{self._batch} is paused, because {self._pause}; see: pilotq why {self._batch}")

    def _sites_of_batch(self, snapshot: Snapshot, sites: Mapping[str, Site]) -> set[str]:
        shapes = (group.shape for group in snapshot.groups if group.batch == self._batch)
        return {name for shape in shapes for name in eligible(shape, sites.values())}

    def _is_current(self, name: str, record: SiteRecord) -> bool:
        """Says whether to trust the site's error. A permanent one is retried first, as the user may have fixed it."""
        if name in self._retried or not any(map(record.permanent_error, Activity)):
            return True
        self._retried.add(name)
        self._session.editor.retry_site(name)
        return False

    def _warn(self, site: Site, record: SiteRecord) -> None:
        # An error that differs only in its numbers, such as a block's name or a time, is not shown again.
        if record.error and (gist := re.sub(r"\d+", "", record.error)) != self._warned.get(site.name):
            self._warned[site.name] = gist
            self._session.warn(_with_cure(site, record.error))


def _errors(
    group: Group, sites: Mapping[str, Site], records: Mapping[str, SiteRecord], snapshot: Snapshot
) -> list[str]:
    """Returns the permanent error of each site that could run the group, or nothing if one of them has none."""
    names = eligible(group.shape, sites.values())
    errors = [next(_permanent(group, name, records, snapshot), None) for name in names]
    return [_with_cure(sites[name], error) for name, error in zip(names, errors, strict=True) if error and all(errors)]


def _permanent(group: Group, name: str, records: Mapping[str, SiteRecord], snapshot: Snapshot) -> Iterator[str]:
    record = records.get(name, SiteRecord({}))
    matters = {
        Activity.BLOCKS: not (snapshot.sites[name].agents or group.running.get(name)),
        Activity.STAGE_IN: group.shape.staged and not group.running.get(name),
        Activity.STAGE_OUT: group.shape.staged,
    }
    return filter(None, (record.permanent_error(activity) for activity in Activity if matters[activity]))


def _with_cure(site: Site, error: str) -> str:
    return "\n".join(filter(None, [f"{site.name}: {error}", advise(site, error)]))
