"""The warm process. It makes no call itself: each has a fork of its own, which takes on the caller's surroundings."""

import atexit
import codecs
import contextlib
import fcntl
import gc
import marshal
import os
import select
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TextIO, cast

from ....config import attributes
from ....ledger.store import scripts
from ....lrm import registry
from ....lrm.allocation.current import allocation_kinds
from ....servers.supervision.state import current_state
from . import caller

_IDLE_SECONDS, _LOOK_SECONDS = 60.0, 0.2
_SCRIPTS = ("client/seal", "client/snapshot", "client/job_fields", "client/open_submission", "client/put_sites")


def start(arguments: list[str]) -> None:
    """Starts it with these arguments to `pilotq`, unless it runs. It gets none of this process's other variables."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
        listener.bind(caller.address())
        listener.listen(socket.SOMAXCONN)
        env = dict(one.split(b"=", 1) for one in caller.variables() if one.startswith(caller.FIXED_AT_START))
        argv, quiet = [sys.executable, "-P", "-m", "pilotq", *arguments], subprocess.DEVNULL
        stdin = listener.fileno()
        subprocess.Popen(argv, stdin=stdin, stdout=quiet, stderr=quiet, env=env, cwd="/", start_new_session=True)


def serve(home: Path, main: Callable[[], None]) -> None:
    """Stdin is the listening socket. It returns when the servers have stopped, or when no call has come for a while."""
    listener, expected, state = socket.socket(fileno=os.dup(0)), caller.surroundings(), current_state(home)
    _warm_up()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    called = time.monotonic()
    while state and state.supervisor.alive and time.monotonic() - called < _IDLE_SECONDS:
        if select.select([listener], [], [], _LOOK_SECONDS)[0]:
            with listener.accept()[0] as connection:
                if caller.is_own(connection):
                    called = time.monotonic()
                    if not os.fork():
                        listener.close()
                        _answer(connection, expected, main)


def _warm_up() -> None:
    """Loads what calls would each load for themselves. None of it depends on the caller."""
    for name in _SCRIPTS:
        scripts.script(name)
    for name in registry.BUILT_IN:
        registry.adapter_for(name)
    for name in ("idna", "utf-8-sig"):
        codecs.lookup(name)
    list(allocation_kinds())


def _answer(connection: socket.socket, expected: bytes, main: Callable[[], None]) -> None:
    try:
        if _take_over(connection, expected):
            connection.sendall(caller.STARTED)
            status = _run(main)
            # A tool reads until the streams are closed.
            os.closerange(0, 3)
            connection.sendall(bytes([status & 0xFF]))
    finally:
        os._exit(0)


def _take_over(connection: socket.socket, expected: bytes) -> bool:
    size, descriptors, *_ = socket.recv_fds(connection, 4, 4)
    surroundings, arguments, variables, umask = marshal.loads(connection.recv(int.from_bytes(size), socket.MSG_WAITALL))
    if surroundings != expected:
        return False
    os.fchdir(descriptors[3])
    for number, descriptor in enumerate(descriptors):
        if number < 3:
            os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin, sys.stdout, sys.stderr = map(_reopened, (sys.stdin, sys.stdout, sys.stderr))
    os.umask(umask)
    attributes.adopt_environment(variables)
    sys.argv[1:] = ["shim", *map(os.fsdecode, arguments)]
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # The caller sends nothing more. So the socket becomes readable only when it dies, and SIGIO then ends the call.
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
    return True


def _reopened(stream: TextIO) -> TextIO:
    """A stream remembers whether its file is a terminal, and whether it can seek."""
    buffering = 1 if stream is sys.__stderr__ else -1
    return cast(TextIO, open(stream.fileno(), stream.mode, buffering, stream.encoding, stream.errors, closefd=False))


def _run(main: Callable[[], None]) -> int:
    try:
        main()
    except SystemExit as ending:
        return int(ending.code or 0)
    except Exception:
        traceback.print_exc()
    finally:
        atexit._run_exitfuncs()
    return 1
