"""Start, find and stop the servers and the scheduler of a home.

Every command passes through `ensure_up`, so what it needs only to start or stop something is imported only then.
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
    """How to reach the servers from this host, once they answer and, if it is given, the scheduler has been started."""
    home, requirements = settings.home, Requirements.of(settings, scheduler_argv)
    try:
        # Before the state is read: see `Supervisor.nobody_arrived`.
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
    """The servers that this home runs with now, else the user's own if the settings name any. Starts nothing."""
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
    """Stop the scheduler, the private servers and the supervisor, and wait for that. Returns whether any ran."""
    from . import shutdown

    return shutdown.shut_down(settings.home)


def processes(home: Path) -> dict[str, int]:
    """The pids of those of "supervisor", "redis", "rabbitmq" and "scheduler" that run on this host."""
    state = current_state(home)
    return {name: process.pid for name, process in state.living().items()} if state else {}


def redis_cli(
    contact: Contact, notify: Callable[[str], None] = lambda message: None
) -> tuple[list[str], dict[str, str]]:
    """The command that opens this Redis, and what to add to its environment. No secret is in the command."""
    from .programs import redis_command

    return redis_command.command(contact, notify)
