"""What one command needs from the supervisor, and whether the supervisor already provides it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from urllib.parse import urlsplit

from ..config.contact import Contact, address_of
from ..config.errors import BadInput
from ..config.settings import Settings
from . import listening
from .identity import Identity
from .supervision.state import State


class Mode(Enum):
    """What a command starts, if nothing runs yet."""

    LASTING = "everything, which stays until it is idle"
    TEMPORARY = "everything, until the command ends"
    LEDGER = "only Redis, until the command ends"


@dataclass(frozen=True)
class Requirements:
    own: Contact | None  # These are the user's own servers, if the settings name any.
    listen: list[str]
    scheduler: list[str]
    ports: list[int]
    mode: Mode = Mode.LASTING
    in_allocation: bool = False
    replaces: int = 0  # The supervisor of this number must make way.

    @classmethod
    def of(
        cls, settings: Settings, scheduler_argv: Sequence[str] | None, mode: Mode, *, in_allocation: bool
    ) -> "Requirements":
        own = external_servers(settings)
        listen = [] if own else listening.needed(settings, on_a_node=in_allocation)
        ports = [] if own else list(settings.broker.ports or ())
        return cls(own, listen, list(scheduler_argv or ()), ports, mode, in_allocation)

    @property
    def external_servers(self) -> str:
        return self.own.dumps() if self.own else ""

    def is_met(self, state: State) -> bool:
        """Checks the state that the supervisor last wrote. It doesn't check that the supervisor is still running."""
        if state.phase != "up" or state.external_servers != self.external_servers or self.evicts(state):
            return False
        return self.mode is Mode.LEDGER or (
            not state.ledger_only
            and not (state.temporary and self.mode is Mode.LASTING and not state.host.is_other)
            and set(self.listen) <= set(state.listen)
            and self.ports in ([], state.ports)
            and (state.keeps_scheduler or not self.scheduler)
        )

    def is_met_here(self, state: State) -> bool:
        return self.is_met(state) and state.living().keys() >= {"supervisor", *state.servers}

    def evicts(self, state: State) -> bool:
        """A Redis that another host runs only for reading must not grow into daemons there."""
        is_in_the_way = state.ledger_only and state.host.is_other and self.mode is not Mode.LEDGER
        return is_in_the_way or state.number == self.replaces

    def check_same_servers(self, state: State) -> None:
        if state.external_servers != self.external_servers:
            wanted = f"name the servers at {address_of(self.own.redis)}" if self.own else "ask for private servers"
            running = "other URLs or another ca_file" if state.external_servers else "private servers"
            raise BadInput(
                f"the settings {wanted}, but pilotq is running on {state.host.name} with {running}; "
                "run `pilotq down` first, or use another namespace"
            )


def external_servers(settings: Settings) -> Contact | None:
    broker = settings.broker
    if not (broker.amqp and broker.redis):
        return None
    # After `pilotq env`, the URLs in the environment are those of the private servers themselves.
    identity = Identity.read(settings.home)
    try:
        if identity and urlsplit(broker.redis).password == identity.passwords["redis"]:
            return None
        ca = Path(broker.ca_file).read_text(errors="replace") if broker.ca_file else None
    except ValueError:
        raise BadInput("[broker] redis is not a valid URL") from None
    except OSError as error:
        raise BadInput(f"[broker] ca_file: {broker.ca_file}: {error.strerror}") from None
    if ca is not None and "-----BEGIN" not in ca:
        raise BadInput(f"[broker] ca_file: {broker.ca_file} holds no certificate in PEM form")
    return Contact(broker.amqp, broker.redis, broker.namespace, ca)
