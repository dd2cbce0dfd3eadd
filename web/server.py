"""Serves the dashboard."""

import errno
import ipaddress
import logging
import socket
import threading
import time
from collections.abc import Callable, Sequence

from waitress.server import create_server

from ..client.inspect.read_only import ReadOnlySession
from ..client.session import Session
from ..config.errors import BadInput
from .app import create_app

_THREADS = 8


def listen(host: str, ports: Sequence[int]) -> socket.socket:
    """Listens on the first of the ports that is free."""
    if not host:
        raise BadInput("--host is empty; give an address, such as 127.0.0.1")
    try:
        return socket.create_server((host, ports[0]), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        if ports[1:] and getattr(error, "errno", None) == errno.EADDRINUSE:
            return listen(host, ports[1:])
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise BadInput(f"can't listen on {host[:100]}, port {ports[0]}: {cause}; choose another") from None


def advice(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if not ipaddress.ip_address(host).is_loopback:
        return "other hosts can reach this address, and nothing is encrypted, the token included"
    return f"from your own computer, first: ssh -N -L {port}:{_host(listener)}:{port} {socket.gethostname()}"


def serve(session: Session, listener: socket.socket, token: str, announce: Callable[[str], None]) -> None:
    """Serves until it is interrupted. `announce` is called with the dashboard's URL."""
    read_only = ReadOnlySession(session)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = create_server(
        create_app(read_only, token), sockets=[listener], threads=_THREADS, max_request_body_size=1024, ident="pilotq"
    )
    threading.Thread(target=_stay, args=[read_only], daemon=True).start()
    announce(f"http://{_host(listener)}:{listener.getsockname()[1]}/")
    server.run()


def _host(listener: socket.socket) -> str:
    host: str = listener.getsockname()[0]
    return socket.gethostname() if ipaddress.ip_address(host).is_unspecified else f"[{host}]" if ":" in host else host


def _stay(read_only: ReadOnlySession) -> None:
    while True:
        time.sleep(max(read_only.session.settings.broker.idle_stop / 3, 0.1))
        read_only.stay()
