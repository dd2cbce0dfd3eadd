"""Runs a command beside a running job, with this process's streams."""

import contextlib
import os
import secrets
import termios
import threading
import time
import tty
from collections.abc import Iterator, Sequence

from ...config.errors import BadInput, PilotqError, Unreachable
from ...ledger.relay import Broken, Kind, Relay
from ...model.records import JobRecord
from ...model.states import shown_state
from ..session import Session

_ANSWER_SECONDS = 20.0


class VisitCut(PilotqError):
    """The command's own exit status is not known."""

    exit_status = 255


def visit(session: Session, job: JobRecord, words: Sequence[str], *, terminal: bool) -> int:
    """Returns the command's exit status. No words stand for a shell."""
    token = secrets.token_hex(16)
    try:
        with Relay(session.store, token, is_agent=False) as relay:
            if not session.editor.ask_to_visit(job.id, token):
                state = "being copied back" if job.is_staging_out else shown_state(session.find(job.id).fields["state"])
                raise BadInput(f"{job.id} is not running: it is {state}")
            with _raw(terminal):
                return _follow(relay, job.id, words, terminal)
    except Unreachable as error:
        cause = "its agent has stopped, or has lost its connection" if isinstance(error, Broken) else error
        raise VisitCut(f"the command beside {job.id} was cut off: {cause}") from None


def _follow(relay: Relay, job_id: str, words: Sequence[str], terminal: bool) -> int:
    deadline, size = time.monotonic() + _ANSWER_SECONDS, _size() if terminal else None
    is_started = False
    for message in relay.messages():
        match message:
            case (Kind.HELLO,):
                relay.send(Kind.START, list(map(os.fsencode, words)), size and (os.environ.get("TERM", "dumb"), *size))
                relay.carry({0: 0}, {1: 1, 2: 2}, threading.Event())
                is_started = True
            case Kind.REFUSED, cause:
                raise VisitCut(f"no command can start beside {job_id}: {cause}")
            case Kind.EXITED, status:
                relay.flush()
                _check_written(relay)
                if status is None:
                    raise VisitCut(f"{job_id} has ended, and the command with it")
                return int(status if status >= 0 else 128 - status)
        _check_written(relay)
        if not is_started and time.monotonic() > deadline:
            break
        if is_started and size and size != (size := _size()):
            relay.send(Kind.RESIZED, *size)
    raise VisitCut(f"the agent of {job_id} does not answer; see: pilotq why {job_id}")


def _check_written(relay: Relay) -> None:
    if relay.write_error:
        raise relay.write_error


def _size() -> tuple[int, int]:
    rows, columns = termios.tcgetwinsize(0) if os.isatty(0) else (0, 0)
    return rows or 24, columns or 80


@contextlib.contextmanager
def _raw(terminal: bool) -> Iterator[None]:
    """The terminal on the node does the echoing, and turns Ctrl-C into a signal."""
    before = termios.tcgetattr(0) if terminal and os.isatty(0) else None
    try:
        if before:
            tty.setraw(0, termios.TCSADRAIN)
        yield
    finally:
        if before:
            termios.tcsetattr(0, termios.TCSADRAIN, before)
