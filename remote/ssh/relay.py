"""The site's end of a tunnel, which passes connections from compute nodes to the sockets that ssh forwards.

It is needed because sshd lets forwarded ports listen only on loopback. It is sent to the login node as text, and runs
on the bare Python 3.6 that old clusters have. It exits when its stdin closes.
"""

import asyncio
import contextlib
import fcntl
import functools
import ipaddress
import json
import os
import random
import resource
import shutil
import signal
import socket
import struct
import sys
import time

READY = "pilotq-relay-ready "
# These are below the range for outgoing connections, one of which could take a port while the relay is down.
_PORTS = range(20000, 32768)
_SIOCGIFADDR = 0x8915
_PATIENCE = 3.0

_serving: "set[asyncio.Future[None]]" = set()  # This keeps running tasks from being garbage-collected.


def addresses(named: str) -> "tuple[str, str]":
    """Returns where to listen, and the host to tell the nodes. `named` is an address, interface, host name or ""."""
    with contextlib.suppress(OSError), socket.socket() as probe:
        named = socket.inet_ntoa(fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", named.encode()))[20:24])
    try:
        address = ipaddress.ip_address(named)
    except ValueError:  # A host name may resolve to loopback here, so the relay listens on all addresses.
        return "0.0.0.0", named or socket.gethostname()
    try:
        listen(named, 0).close()
    except OSError:  # The address is not this host's own, so it probably reaches this host through NAT.
        return "::" if address.version == 6 else "0.0.0.0", named
    return named, socket.gethostname() if address.is_unspecified else named


def listen(address: str, port: int) -> socket.socket:
    server = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        server.bind((address, port))
        server.listen(4096)
    except OSError:
        server.close()
        raise
    return server


def listen_again(address: str, port: int) -> socket.socket:
    """Listens on `port` if possible, so that running agents need not learn a new one, and otherwise on a free port."""
    deadline = time.monotonic() + _PATIENCE
    while port and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            return listen(address, port)
        time.sleep(0.05)
    for other in random.sample(_PORTS, 200):
        with contextlib.suppress(OSError):
            return listen(address, other)
    return listen(address, 0)


def dismiss(folder: str) -> None:
    """Stops the previous relay, which lives on and holds the ports if its ssh connection died unnoticed."""
    with contextlib.suppress(OSError):
        if os.lstat(folder).st_uid == os.getuid():
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as link:
                link.settimeout(_PATIENCE)
                link.connect(os.path.join(folder, "stop"))
            shutil.rmtree(folder, ignore_errors=True)


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while True:
            data = await reader.read(65536)
            if not data:
                writer.write_eof()
                return
            writer.write(data)
            await writer.drain()
    writer.close()


async def serve(path: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        # A blocking connect waits while sshd's backlog is full, where asyncio's would fail.
        link = socket.socket(socket.AF_UNIX)
        with contextlib.closing(link):
            await asyncio.get_event_loop().run_in_executor(None, link.connect, path)
            far_reader, far_writer = await asyncio.open_unix_connection(sock=link.dup())
        with contextlib.closing(far_writer):
            sending = asyncio.ensure_future(copy(reader, far_writer))
            await copy(far_reader, writer)
            sending.cancel()


def accept(path: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    task = asyncio.ensure_future(serve(path, reader, writer))
    _serving.add(task)
    task.add_done_callback(_serving.discard)


def main(folder: str, previous: str, address: str, ports: "dict[str, int]") -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    dismiss(previous)
    os.mkdir(folder, 0o700)
    try:
        for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: sys.exit(1))
        bound, host = addresses(address)
        for name in ports:
            server = listen_again(bound, ports[name])
            ports[name] = server.getsockname()[1]
            handler = functools.partial(accept, os.path.join(folder, name + ".sock"))
            loop.run_until_complete(asyncio.start_server(handler, sock=server, backlog=4096))
        stop = socket.socket(socket.AF_UNIX)
        stop.bind(os.path.join(folder, "stop"))
        stop.listen(1)
        loop.add_reader(stop, loop.stop)
        loop.add_reader(sys.stdin, loop.stop)
        print("\n" + READY + json.dumps({"host": host, "ports": ports}), flush=True)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Nobody reads stderr now, and a full pipe would block the loop.
        loop.run_forever()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)  # Open connections need not be closed cleanly.


if __name__ == "__main__":
    main(**json.loads(sys.argv[-1]))
