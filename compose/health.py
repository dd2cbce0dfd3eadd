"""The health checks of pilotq's containers. `pilotq status` won't do, since it starts a scheduler if none leads."""

import http.client
import socket
import sys
from collections.abc import Callable

from pilotq.config.errors import PilotqError
from pilotq.config.settings import load_settings
from pilotq.ledger.reader import Reader
from pilotq.ledger.store.connection import Store
from pilotq.servers.requirements import external_servers


def scheduler() -> str | None:
    leader = _ledger().scheduler()
    return (leader.get("trouble") or None) if leader else "no scheduler leads"


def agent() -> str | None:
    hosts = {record["host"] for record in _ledger().agents().values()}
    return None if socket.gethostname() in hosts else "no agent of this host holds a lease"


def web(port: str) -> str | None:
    connection = http.client.HTTPConnection("127.0.0.1", int(port), timeout=5)
    connection.request("GET", "/")
    status = connection.getresponse().status
    return None if status == http.client.UNAUTHORIZED else f"a request with no token got status {status}"


def _ledger() -> Reader:
    if not (contact := external_servers(load_settings())):
        sys.exit("PILOTQ_AMQP_URL and PILOTQ_REDIS_URL are not set")
    return Reader(Store(contact))


_CHECKS: dict[str, Callable[..., str | None]] = {"scheduler": scheduler, "agent": agent, "web": web}

if __name__ == "__main__":
    try:
        sys.exit(_CHECKS[sys.argv[1]](*sys.argv[2:]))
    except (PilotqError, OSError) as error:
        sys.exit(str(error))
