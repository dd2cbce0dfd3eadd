"""Starts, finds and stops the servers and the scheduler of a home.

Every command calls `ensure_up`, so the modules that start or stop things are imported only when they are needed.
"""

import contextlib
import dataclasses
import os
import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from ..config.contact import Contact
from ..config.errors import DiskFull, Unreachable
from ..config.settings import Settings
from . import files, other_host
from .files import contact_path, nodes_contact_path
from .process_limits import describe_limits
from .requirements import Mode, Requirements, external_servers
from .supervision import holders
from .supervision.state import current_state

__all__ = ["Mode", "contact_path", "ensure_up", "nodes_contact_path", "processes", "redis_cli", "running", "shut_down"]

_STOP_SECONDS = 120.0


def ensure_up(
    settings: Settings,
    scheduler_argv: Sequence[str] | None,
    notify: Callable[[str], None],
    mode: Mode = Mode.LASTING,
    *,
    in_allocation: bool = False,
    replaces: int = 0,
) -> Contact:
    """Starts the servers if necessary, and the scheduler if its command is given. Returns this host's contact.

    Unless the mode is `LASTING`, the process should end with `leave`. `replaces` names a supervisor that must stop.
    """
    home = settings.home
    requirements = Requirements.of(settings, scheduler_argv, mode, in_allocation=in_allocation)
    requirements = dataclasses.replace(requirements, replaces=replaces)
    try:
        # These must happen before the state is read. See `Supervisor.nobody_arrived`.
        files.stamp(files.servers_folder(home) / "asked")
        if mode is not Mode.LASTING and (requirements.scheduler or not requirements.own):
            holders.hold(home, ledger_only=mode is Mode.LEDGER)
        state = current_state(home)
        if requirements.own and not requirements.scheduler:
            if state and state.phase in ("starting", "up") and state.living():
                requirements.check_same_servers(state)
            return requirements.own
        if state and requirements.is_met_here(state):
            with contextlib.suppress(FileNotFoundError):
                return Contact.read(contact_path(home))
        elsewhere = state and state.host.is_other and not requirements.own and requirements.is_met(state)
        if state and elsewhere and (contact := other_host.answering(home, state)):
            return contact
        from .startup import Startup

        return Startup(home, requirements, notify).run()
    except DiskFull:
        raise
    except OSError as error:
        files.check_room(home)
        if isinstance(error, Unreachable):
            raise
        cause = f"{error}{describe_limits(error)}"
        raise Unreachable(f"can't run the servers from {home}: {cause}; see to that, or set $PILOTQ_HOME") from None


def running(settings: Settings) -> Contact | None:
    """Returns the contact of this home's running servers, or else of the user's own, if any. It starts nothing."""
    home = settings.home
    state = current_state(home)
    if state and state.phase in ("starting", "up"):
        living = state.living()
        if living if state.external_servers else state.phase == "up" and living.keys() >= set(state.servers):
            with contextlib.suppress(FileNotFoundError):
                return Contact.read(contact_path(home))
        if state.host.is_other and not state.external_servers and (contact := other_host.answering(home, state)):
            return contact
    return external_servers(settings)


def is_last_holder(home: Path) -> bool:
    """Says whether temporary servers run on this host, and no other process holds them."""
    state = current_state(home)
    if not (state and state.temporary and "supervisor" in state.living()):
        return False
    return holders.holders(home, ledger_only=state.ledger_only) <= {os.getpid()}


def leave(home: Path) -> None:
    """Lets go of temporary servers. If nobody else holds them, it returns once they have stopped."""
    holders.let_go(home)
    deadline = time.monotonic() + _STOP_SECONDS
    if is_last_holder(home) and (state := current_state(home)):
        state.supervisor.send(signal.SIGUSR1)
        while is_last_holder(home) and time.monotonic() < deadline:
            time.sleep(0.02)


def shut_down(settings: Settings) -> bool:
    """Stops the scheduler, the private servers and the supervisor, and waits for them. Returns whether any ran."""
    from . import shutdown

    return shutdown.shut_down(settings.home)


def processes(home: Path) -> dict[str, int]:
    """Returns the pids of "supervisor", "redis", "rabbitmq" and "scheduler", for those that run on this host."""
    state = current_state(home)
    return {name: process.pid for name, process in state.living().items()} if state else {}


def redis_cli(
    contact: Contact, notify: Callable[[str], None] = lambda message: None
) -> tuple[list[str], dict[str, str]]:
    """Returns the redis-cli command, and variables to add to its environment. The command contains no secret."""
    from .programs import redis_command

    return redis_command.command(contact, notify)
