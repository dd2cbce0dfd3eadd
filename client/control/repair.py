"""Implements `repair`, for a ledger whose log is damaged in the middle."""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from ...config.errors import BadInput, DiskFull, PilotqError, Unreachable
from ...config.settings import Settings
from ...ledger.recovery.salvage import Recovery, Salvage, recover
from ...model.text import counted, format_size
from ...servers import files, service
from ...servers.copies import going_back
from ...servers.programs import append_log, redis_server
from ...servers.requirements import Mode, external_servers
from ...servers.supervision.state import current_state
from ..session import Notify, Purpose, Session

_UNFINISHED = "unfinished"  # A copy has this file until all that it holds has been recovered.
_SNAPSHOT = "snapshot"  # That file says this if the damage is in the snapshot that the log follows.
_LOST_SNAPSHOT = (
    "Lost: Redis's snapshot, with every job that was submitted before Redis last compacted its log. "
    "If you have a backup, `pilotq restore FILE` may bring back more."
)
_TIME = re.compile(rb"1\d{9}\.\d{3}")
_NAMED = 5


def repair(settings: Settings, notify: Notify) -> Iterator[str]:
    """Yields the lines of a report."""
    home = settings.home
    if external_servers(settings):
        raise BadInput("the settings name your own Redis; mend its files with redis-check-aof")
    if not (copy := next((mark.parent for mark in files.servers_folder(home).glob(f"damaged/*/{_UNFINISHED}")), None)):
        are_logs_whole = bool(service.running(settings)) or not _first_damage(append_log.folder(home))
        if are_logs_whole and _opens(settings, notify):
            yield "Redis's log is whole, so nothing was changed"
            return
        service.shut_down(settings)
        ((copy := append_log.keep_copy(home)) / _UNFINISHED).write_text(_SNAPSHOT * are_logs_whole)
    is_snapshot = files.read(copy / _UNFINISHED) == _SNAPSHOT
    going_back.note(home, going_back.last_script_id(home), restored=False)
    _cut_at_damage(home, is_snapshot=is_snapshot)
    salvage, gaps = Salvage(), [_LOST_SNAPSHOT] * is_snapshot
    for commands in _after_damage(copy, gaps):
        salvage.take(home.name, commands)
    session = _open(settings, notify)
    recovery = recover(session.store, salvage, notify)
    paused = [batch.name for batch in session.reader.batches() if batch.unfinished and not batch.paused]
    for name in paused:
        session.editor.pause(name)
    (copy / _UNFINISHED).unlink()
    yield f"The damaged files are kept in {copy}."
    yield from gaps
    if not is_snapshot:
        yield "Recovered: all that came before the damage."
    yield from _report(recovery, paused)


def _open(settings: Settings, notify: Notify) -> Session:
    return Session(settings, Purpose.LOOK, notify, schedule=False, mode=Mode.LEDGER)


def _opens(settings: Settings, notify: Notify) -> bool:
    """If Redis fails for another reason than damage, this raises that."""
    try:
        _open(settings, notify)
    except Unreachable as error:
        state = current_state(settings.home)
        if isinstance(error, DiskFull) or not (state and state.is_damaged):
            raise
        return False
    return True


def _first_damage(folder: Path) -> tuple[Path, int] | None:
    logs = append_log.logs(folder)
    for path in logs:
        with append_log.mapped(path) as data:
            whole = 0
            for transaction in append_log.transactions(data):
                if transaction.start != whole:
                    break
                whole = transaction.end
            if whole < len(data) and not (path == logs[-1] and append_log.is_cut_short(data, whole)):
                return path, whole
    return None


def _cut_at_damage(home: Path, *, is_snapshot: bool) -> None:
    folder = append_log.folder(home)
    paths = [folder / name for name in append_log.listed(files.read(folder / append_log.MANIFEST))]
    if not (damage := (paths[0], 0) if is_snapshot and paths else _first_damage(folder)):
        return
    if (lock := files.lock(redis_server.lock_path(home))) is None:
        raise PilotqError("a Redis still has the ledger open; run `pilotq down`, and then `pilotq repair` again")
    for path in reversed(paths[paths.index(damage[0]) :]):
        os.truncate(path, damage[1] if path == damage[0] else 0)
    os.close(lock)


def _after_damage(folder: Path, gaps: list[str]) -> Iterator[list[append_log.Command]]:
    """Yields each whole transaction after the first gap, and adds a line to `gaps` for each gap."""
    last_time, lost = None, 0
    for path in append_log.logs(folder):
        with append_log.mapped(path) as data:
            position = 0
            for start, position_after, commands in append_log.transactions(data):
                lost, position = lost + start - position, position_after
                # Heartbeats and jobs carry Redis's time, and leases a later one.
                times = [word for command in commands for word in command if _TIME.fullmatch(word)]
                if lost:
                    gaps.append(_gap(lost, last_time))
                    lost = 0
                last_time = max(float(min(times)), last_time or 0) if times else last_time
                if gaps:
                    yield commands
            lost += len(data) - position
    if lost:
        gaps.append(_gap(lost, last_time))


def _gap(size: int, after: float | None) -> str:
    when = f"shortly after {time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(after))}" if after else "at its start"
    return (
        f"Lost: {format_size(size)} of the log, written {when}, with whatever was submitted, changed or finished then."
    )


def _report(recovery: Recovery, paused: list[str]) -> Iterator[str]:
    for batch in sorted(+recovery.jobs | recovery.results):
        jobs, results = counted(recovery.jobs[batch], "job"), counted(recovery.results[batch], "result")
        yield f"Recovered after it, of the batch {batch}: {jobs} and {results}."
    for batch in sorted({job_id.partition("/")[0] for job_id in recovery.lost}):
        ids = [job_id for job_id in recovery.lost if job_id.startswith(f"{batch}/")]
        yield f"Lost: {counted(len(ids), 'job')} of the batch {batch}, such as {', '.join(ids[:_NAMED])}."
    yield (
        "A job whose result was lost runs again. To bring back lost jobs and changes, submit them again with the same "
        "--batch and with --update; jobs that are still there are skipped."
    )
    for name in paused:
        yield f"The batch {name} is paused, so that you can do that first. To go on: pilotq resume {name}"
