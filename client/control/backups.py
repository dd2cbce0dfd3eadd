"""Implements `backup` and `restore`."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ...config.errors import BadInput, PilotqError
from ...config.settings import Settings
from ...ledger.logs import Logs
from ...remote.errors import SiteError
from ...servers import files, other_host, service
from ...servers.copies import backup
from ...servers.requirements import Mode, external_servers
from ...servers.supervision.state import current_state
from ..inspect.output.reading import Outputs
from ..session import Notify, Purpose, Session

_READ_BYTES = 16 << 20


def back_up(settings: Settings, path: Path, notify: Notify) -> None:
    _refuse_external(settings)
    backup.check_exists(settings.home)
    write_backup(Session(settings, Purpose.LOOK, notify, schedule=False, mode=Mode.LEDGER), path)


def write_backup(session: Session, path: Path) -> None:
    """The ledger is copied first, so that all the output that it refers to is in the copy too."""
    session.editor.finish_deferred_steps()
    Logs(session.store).compact_ledger()
    with Logs(session.store).kept() as was_kept, backup.writing(session.settings.home, path) as add:
        reader, outputs = session.reader, Outputs(session)
        # A batch that is forgotten meanwhile takes its logs from the first of these lists to the second.
        places = {agent: place for batch in reader.batches() for agent, place in reader.logs(batch.name).items()}
        needed = set(places)
        places |= reader.unused_logs()
        for agent, (site, log) in places.items():
            try:
                with _opened(outputs, site, log) as file:
                    add(backup.log_name(agent), file)
            except (FileNotFoundError, SiteError) as error:
                if agent in needed and (isinstance(error, SiteError) or _batch_with_output(session, agent)):
                    raise _unreadable(session, agent, site, log, error) from None
        if not was_kept():
            raise PilotqError("Redis was out of reach for too long, so nothing was written; run the command again")


def restore(settings: Settings, path: Path, notify: Notify) -> None:
    _refuse_external(settings)
    home = settings.home
    if service.running(settings) or service.processes(home):
        raise BadInput(f"pilotq is running from {home}; run `pilotq down` first, or set $PILOTQ_HOME to a new folder")
    if (state := current_state(home)) and state.host.is_other and state.phase != "stopped":
        other_host.check_gone(home, state)
    if earlier := backup.restore(home, path):
        notify(f"what was there before is now in {earlier}")
    files.make_home(home)
    session = Session(settings, Purpose.LOOK, notify, schedule=False, mode=Mode.LEDGER)
    notify(f"restored {', '.join(batch.name for batch in session.reader.batches()) or 'no batch'}")


@contextlib.contextmanager
def _opened(outputs: Outputs, site: str, path: str) -> Iterator[BinaryIO]:
    runner = outputs.runner(site)
    if not runner.site.ssh:
        runner.read(path, 0, 0)  # This says what is wrong in the same words for every site.
        with open(path, "rb") as file:
            yield file
        return
    with tempfile.TemporaryFile() as copy:
        while copy.write(runner.read(path, copy.tell(), _READ_BYTES)) == _READ_BYTES:
            pass
        yield copy


def _batch_with_output(session: Session, agent: str) -> str | None:
    """Returns a batch of which a job has, or may have, output in the agent's log."""
    for batch in session.reader.batches():
        for job in session.reader.batch_jobs(batch.name) if agent in session.reader.logs(batch.name) else ():
            is_silent = "exit_code" in job.fields and "log_last" not in job.fields
            if (job.fields.get("agent") == agent and not is_silent) or agent in job.fields.get("history", ""):
                return batch.name
    return None


def _unreadable(session: Session, agent: str, site: str, path: str, error: Exception) -> PilotqError:
    if isinstance(error, SiteError):
        return PilotqError(f"nothing was written, because the output at {site} can't be read: {error}")
    batch = _batch_with_output(session, agent)
    return PilotqError(
        f"nothing was written, because {path} at {site} is missing, and holds output of the batch {batch}. "
        f"Bring it back, or give that output up with `pilotq forget {batch}`"
    )


def _refuse_external(settings: Settings) -> None:
    if external_servers(settings):
        raise BadInput(
            "the settings name your own Redis, whose files pilotq can't reach; back it up with `redis-cli --rdb FILE`, "
            "and copy each site's workdir"
        )
