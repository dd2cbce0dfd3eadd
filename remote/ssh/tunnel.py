"""A tunnel from a site's compute nodes back to the servers, over the ssh connection.

node ──▶ relay on the login node ──▶ socket in a private folder ──▶ ssh -R ──▶ server
"""

import contextlib
import json
import os
import select
import subprocess
import time
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from ...config.site import Site
from ...config.variables import without_secrets
from ..errors import LoginNeeded, SetupError, SiteError
from ..process import execute, kill_group
from ..runner import LocalRunner
from ..shell import join
from .master import Master
from .relay import READY
from .runner import PROFILE, READ_SCRIPT, as_in_a_block, find_python, in_a_session, script_line

Addresses = dict[str, tuple[str, int]]
Target = tuple[str, int] | str  # A target is a host and a port, or the path of a socket.

_NO_PYTHON = 67
_PAUSE = 3.0
_CLOSING_SECONDS = 5.0


class Tunnel:
    """One site's tunnel. It is not thread-safe."""

    def __init__(self, site: Site, home: Path) -> None:
        self._site = site
        self._master = Master(site, home)
        # The last relay's ports and folder are kept in a file, so that the next scheduler finds them too.
        self._memory = home / "tunnels" / f"{site.name}.json"
        self._process: subprocess.Popen[bytes] | None = None
        self._targets: dict[str, Target] = {}
        self._reached: Addresses = {}
        self._failure: SiteError | None = None
        self._retry_at = 0.0

    def keep(self, targets: Mapping[str, Target]) -> Addresses:
        """Opens or repairs the tunnel if necessary, and returns the address at which nodes reach each target."""
        if self._process and self._process.poll() is None and targets == self._targets:
            return dict(self._reached)
        self.close()
        if self._failure and time.monotonic() < self._retry_at:
            raise self._failure.with_traceback(None)
        try:
            self._reached = in_a_session(self._master, lambda: self._open(targets))
        except LoginNeeded:
            raise
        except (SiteError, OSError) as error:
            kind = SetupError if isinstance(error, SetupError) else SiteError
            self._failure = kind(f"no tunnel from {self._site.name} to the servers: {error}")
            self._retry_at = time.monotonic() + _PAUSE
            raise self._failure from None
        self._targets = dict(targets)
        return dict(self._reached)

    def forget_failure(self) -> None:
        self._failure = None

    def close(self) -> None:
        if process := self._process:
            self._process = None
            assert process.stdin and process.stdout
            with contextlib.suppress(OSError):
                process.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_CLOSING_SECONDS)
            kill_group(process)
            process.stdout.close()

    def _open(self, targets: Mapping[str, Target]) -> Addresses:
        last, folder = self._recall(), f"/tmp/pilotq-tunnel-{os.urandom(8).hex()}"
        forwards = [word for name, to in targets.items() for word in ("-R", f"{folder}/{name}.sock:{_for_ssh(to)}")]
        order = {
            "folder": folder,
            "previous": last.get("folder", ""),
            "address": self._site.address or ("127.0.0.1" if self._site.traits.one_machine else ""),
            "ports": {name: last.get("ports", {}).get(name, 0) for name in targets},
        }
        try:
            answer = self._start_relay(order, forwards)
            LocalRunner(self._site).write(str(self._memory), json.dumps(answer | {"folder": folder}).encode())
            status, _, said = execute(self._master.control_argv("forward", *forwards), None, self._site.command_timeout)
            if status:
                hint = "; the site's sshd must allow it (AllowTcpForwarding, AllowStreamLocalForwarding)"
                error = self._master.failure(said.decode(errors="replace"))
                raise SetupError(f"{error}{hint}") if b"forwarding" in said else SiteError(str(error))
        except BaseException:
            self.close()
            raise
        return {name: (answer["host"], answer["ports"][name]) for name in targets}

    def _start_relay(self, order: dict[str, Any], forwards: list[str]) -> dict[str, Any]:
        # Only this process holds the relay's stdin, so the relay ends with it however it dies. The forwards belong
        # to the master, which lives on; the shell around ssh is there to cancel them.
        cancel = join(self._master.control_argv("cancel", *forwards))
        self._process = process = subprocess.Popen(
            [
                "sh",
                "-c",
                f'"$@"; status=$?; {cancel} >/dev/null 2>&1; exit $status',
                "tunnel",
                *self._master.session_argv(READ_SCRIPT),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=without_secrets(os.environ),
            start_new_session=True,
        )
        assert process.stdin and process.stdout
        source = resources.files(__package__).joinpath("relay.py").read_bytes()
        with contextlib.suppress(BrokenPipeError):  # If the relay has died, its output says why.
            process.stdin.write(script_line(self._script(order, len(source))) + source)
            process.stdin.flush()
        said, deadline = b"", time.monotonic() + self._site.command_timeout
        waiting = select.poll()
        waiting.register(process.stdout, select.POLLIN)
        while (left := deadline - time.monotonic()) > 0:
            if waiting.poll(min(left, 0.2) * 1000) and (more := os.read(process.stdout.fileno(), 65536)):
                said = said[-65536:] + more
                line, whole, _ = said.partition(READY.encode())[2].partition(b"\n")
                if whole:
                    return dict(json.loads(line))
            elif process.poll() == _NO_PYTHON:
                raise SetupError(f"found no Python 3 for the relay; set python under [sites.{self._site.name}]")
            elif process.poll() is not None:
                raise self._master.failure(said.decode(errors="replace"))
        raise SiteError(f"the relay on {self._master.host} gave no answer in time (command_timeout)")

    def _script(self, order: dict[str, Any], size: int) -> str:
        find = find_python(self._site, (3, 6), ("python3", "/usr/libexec/platform-python"))
        code = f"import sys; exec(sys.stdin.buffer.read({size}))"
        return "\n".join(
            [
                f"{find} || {{ {PROFILE}\n{as_in_a_block(self._site)}\n{find}; }} ||",
                f"exit {_NO_PYTHON}",
                f'cd / && exec "$pq_python" -c {join([code, "pilotq-relay", json.dumps(order)])}',
            ]
        )

    def _recall(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._memory.read_bytes()))
        except (OSError, ValueError):
            return {}


def _for_ssh(target: Target) -> str:
    return f"[{target}]" if isinstance(target, str) else f"[{target[0]}]:{target[1]}"
