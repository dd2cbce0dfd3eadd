"""Reaches the servers that another host runs from the same home, or checks that they are gone."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from ..config.contact import Contact, address_of
from ..config.errors import Unreachable
from . import files, listening
from .programs import probe, redis_server
from .supervision.state import State


def published(home: Path) -> Contact | None:
    """Returns the private servers' contact for other hosts, or None if there is none or it is loopback only."""
    try:
        contact = Contact.read(files.nodes_contact_path(home))
    except FileNotFoundError:
        return None
    return None if listening.is_loopback(urlsplit(contact.redis).hostname or "") else contact


def answering(home: Path, state: State) -> Contact | None:
    contact, answers = published(home), probe.redis_answers if state.ledger_only else probe.both_answer
    return contact if contact and answers(contact) else None


def out_of_reach(home: Path, state: State) -> Unreachable:
    """Returns the error for servers that are running, but can't be reached from here."""
    host = state.host.name
    if contact := published(home):
        return Unreachable(
            f"the servers run on {host}, but {address_of(contact.redis)} and {address_of(contact.amqp)} don't answer "
            f"from here; work on {host}, or set address under [broker] to an interface that this host can reach"
        )
    return Unreachable(
        f"the servers run on {host} and listen on its loopback only; work on {host}, or let them listen for other "
        f'hosts with address = "{listening.EVERYWHERE}" under [broker], or stop them with `pilotq down`'
    )


def check_gone(home: Path, state: State) -> None:
    """Raises `Unreachable` if a silent supervisor's Redis is still running, as two must never use the same files."""
    if state.external_servers:
        return
    contact, lock = published(home), files.lock(redis_server.lock_path(home))
    if lock is not None:
        os.close(lock)
    if lock is None or (contact and probe.redis_answers(contact)):
        raise Unreachable(
            f"the supervisor on {state.host.name} is silent, but its Redis still has the files in {home}; run "
            f"`pilotq up` or `pilotq down` on {state.host.name}. If that host has just crashed, try again when the "
            "file server has freed its locks"
        )
