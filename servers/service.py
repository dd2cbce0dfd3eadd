"""Starts, finds and stops the servers and the scheduler of a home.

Every command calls `ensure_up`, so the modules that start or stop things are imported only when they are needed.
"""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from ..config.contact import Contact
from ..config.errors import Unreachable
from ..config.settings import Settings
from . import files, other_host
from .files import contact_path, nodes_contact_path
from .requirements import Requirements, external_servers
from .supervision.state import SERVERS, current_state

__all__ = ["contact_path", "ensure_up", "nodes_contact_path", "processes", "redis_cli", "running", "shut_down"]


def ensure_up(settings: Settings, scheduler_argv: Sequence[str] | None, notify: Callable[[str], None]) -> Contact:
    """Starts the servers if necessary, and the scheduler if its command is given. Returns this host's contact."""
    home, requirements = settings.home, Requirements.of(settings, scheduler_argv)
    try:
        # This must happen before the state is read. See `Supervisor.nobody_arrived`.
        files.stamp(files.servers_folder(home) / "asked")
        state = current_state(home)
        if requirements.own and not requirements.scheduler:
            if state and state.phase in ("starting", "up") and state.living():
                requirements.check_same_servers(state)
            return requirements.own
        if state and requirements.is_met_here(state):
            with contextlib.suppress(FileNotFoundError):
                return Contact.read(contact_path(home))
        elsewhere = state and state.host.is_other and not requirements.own and requirements.is_met(state)
        if elsewhere and (contact := other_host.answering(home)):
            return contact
        from .startup import Startup

        return Startup(home, requirements, notify).run()
    except Unreachable:
        raise
    except OSError as error:
        raise Unreachable(f"can't run the servers from {home}: {error}; see to that, or set $PILOTQ_HOME") from None


def running(settings: Settings) -> Contact | None:
    """Returns the contact of this home's running servers, or else of the user's own, if any. It starts nothing."""
    home = settings.home
    state = current_state(home)
    if state and state.phase in ("starting", "up"):
        living = state.living()
        if living if state.external_servers else state.phase == "up" and living.keys() >= set(SERVERS):
            with contextlib.suppress(FileNotFoundError):
                return Contact.read(contact_path(home))
        if state.host.is_other and not state.external_servers and (contact := other_host.answering(home)):
            return contact
    return external_servers(settings)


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
