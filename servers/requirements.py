"""What one command needs from the supervisor, and whether the supervisor already provides it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from ..config.contact import Contact, address_of
from ..config.errors import BadInput
from ..config.settings import Settings
from . import listening
from .identity import Identity
from .supervision.state import SERVERS, State


@dataclass(frozen=True)
class Requirements:
    own: Contact | None  # These are the user's own servers, if the settings name any.
    listen: list[str]
    scheduler: list[str]

    @classmethod
    def of(cls, settings: Settings, scheduler_argv: Sequence[str] | None) -> "Requirements":
        own = external_servers(settings)
        return cls(own, [] if own else listening.needed(settings), list(scheduler_argv or ()))

    @property
    def external_servers(self) -> str:
        return self.own.dumps() if self.own else ""

    def is_met(self, state: State) -> bool:
        """Checks the state that the supervisor last wrote. It doesn't check that the supervisor is still running."""
        return (
            state.phase == "up"
            and state.external_servers == self.external_servers
            and set(self.listen) <= set(state.listen)
            and (state.keeps_scheduler or not self.scheduler)
        )

    def is_met_here(self, state: State) -> bool:
        return self.is_met(state) and state.living().keys() >= {"supervisor", *(() if self.own else SERVERS)}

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
