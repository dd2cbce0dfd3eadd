"""The slow path of `ensure_up`, which starts a supervisor or asks more of the running one, and waits for it."""

import contextlib
import dataclasses
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from ..config.attributes import own_umask
from ..config.contact import Contact
from ..config.errors import Unreachable
from ..config.variables import without_secrets
from . import files, listening, logout, other_host
from .identity import create_identity
from .process_limits import describe_limits, lack_of_threads
from .programs import finding, redis_server
from .requirements import Mode, Requirements
from .supervision import stopping
from .supervision.state import SERVERS, SILENCE, Request, State, Watch, current_state, numbers

_TIMEOUT = 300.0
_MOST_LAUNCHES = 5
_ROOM_SECONDS = 3.0
_BEATS_TO_SETTLE = 3


class Startup:
    def __init__(self, home: Path, requirements: Requirements, notify: Callable[[str], None]) -> None:
        self.home, self.requirements, self._notify = home, requirements, notify
        self.said: set[str] = set()
        self.launches = 0
        self.heartbeat = Watch(home, "heartbeat")
        self.deadline = time.monotonic() + _TIMEOUT
        self.beats_when_unready = 0
        self.claim = Watch(home, "claim")

    def run(self) -> Contact:
        files.make_home(self.home)
        first, room_checked = current_state(self.home), 0.0
        while time.monotonic() < self.deadline:
            if time.monotonic() - room_checked > _ROOM_SECONDS:
                files.check_room(self.home)
                room_checked = time.monotonic()
            files.stamp(files.servers_folder(self.home) / "asked")
            state = current_state(self.home)
            if state and state.failures > (first.failures if first and first.number == state.number else 0):
                self.raise_failure(state)
            if state and state.phase != "stopped" and self.requirements.evicts(state):
                files.stamp(files.servers_folder(self.home) / "claim")
                files.stamp(files.servers_folder(self.home) / "stop", str(state.number))
            if state is None or state.phase == "stopped":
                if not self.is_claimed():
                    self.launch(state)
            elif contact := self.follow_there(state) if state.host.is_other else self.follow_here(state):
                return contact
            time.sleep(0.05)
        logs = "\n".join(files.last_lines(files.log_path(self.home, name), 6) for name in ("supervisor", *SERVERS))
        raise Unreachable(f"the servers did not come up within {_TIMEOUT:.0f} s. {logs}")

    def is_claimed(self) -> bool:
        """Says whether to wait for a command that is about to start all the servers."""
        is_reader = self.requirements.mode is Mode.LEDGER
        return is_reader and (files.servers_folder(self.home) / "claim").exists() and self.claim.still_for() < SILENCE

    def raise_failure(self, state: State) -> None:
        # A supervisor that gives up takes a moment to stop the rest; the next command should find it gone.
        while state.phase in ("stopping", "stopped") and state.living() and time.monotonic() < self.deadline:
            time.sleep(0.05)
        raise Unreachable(state.error)

    def follow_here(self, state: State) -> Contact | None:
        if self.requirements.is_met_here(state) and files.contact_path(self.home).exists():
            return Contact.read(files.contact_path(self.home))
        if "supervisor" not in state.living():
            self.launch(state)
        elif self.heartbeat.still_for() > SILENCE:
            stopping.end([state.supervisor], signal.SIGKILL, SILENCE)
        elif state.phase != "stopping" and self.ask(state):
            state.supervisor.send(signal.SIGUSR1)
        return None

    def follow_there(self, state: State) -> Contact | None:
        silent = self.heartbeat.still_for() > SILENCE
        lives = self.heartbeat.changes > 0 and not silent
        if self.requirements.is_met(state):
            if (
                contact := (self.requirements.own if lives else None)
                if self.requirements.own
                else other_host.answering(self.home, state)
            ):
                return contact
            # The supervisor may have died, or not yet noticed that a server has. A few more heartbeats rule out both.
            if self.heartbeat.changes >= self.beats_when_unready + _BEATS_TO_SETTLE:
                raise other_host.out_of_reach(self.home, state)
        else:
            self.beats_when_unready = self.heartbeat.changes
            if lives and state.phase != "stopping":
                self.ask(state)
        if silent:
            other_host.check_gone(self.home, state)
            self.notify(f"{state.host.name} is gone; taking over from it")
            self.launch(state)
        elif not lives and self.heartbeat.still_for() > 2:
            self.notify(f"pilotq last ran on {state.host.name}; waiting {SILENCE:.0f} s for a sign of life from there")
        return None

    def ask(self, state: State) -> bool:
        """Adds what this command needs to the request, and returns whether the request changed."""
        self.requirements.check_same_servers(state)
        if self.requirements.mode is Mode.LEDGER or self.requirements.evicts(state):
            return False
        with self.turn():
            if (before := Request.read(self.home)) is None:
                return False
            self.extend(request := dataclasses.replace(before), is_here=not state.host.is_other)
            if request == before:
                return False
            added = [name for name in request.listen if name not in before.listen]
            if added and listening.EVERYWHERE not in state.listen and not state.ledger_only:
                self.notify(f"restarting the servers to listen on {', '.join(added)} with TLS; running jobs carry on")
            request.write(self.home)
        return True

    def extend(self, request: Request, *, is_here: bool = True) -> None:
        wanted = self.requirements
        for name in set(wanted.listen) - set(request.listen) if is_here else ():
            listening.resolve(name)
        request.listen, request.ports = listening.merged(request.listen, wanted.listen), wanted.ports or request.ports
        request.temporary &= not (is_here and wanted.mode is Mode.LASTING)
        request.ledger_only &= wanted.mode is Mode.LEDGER
        if wanted.scheduler and not request.scheduler:
            request.scheduler, request.env, request.umask = wanted.scheduler, without_secrets(os.environ), own_umask()
            request.in_allocation = wanted.in_allocation

    def launch(self, previous: State | None) -> None:
        orphans = previous is not None and previous.living().keys() - {"supervisor"}
        if previous and orphans:
            self.requirements.check_same_servers(previous)
        fresh = Request(self.requirements.external_servers, temporary=True, ledger_only=True)
        request = (Request.read(self.home) if orphans else None) or fresh
        self.extend(request)
        if not self.requirements.own:
            request.programs, request.path = finding.find_servers(self.notify, redis_server.written_by(self.home))
            create_identity(self.home)
        with self.turn():
            if current_state(self.home) == previous:
                if not (self.requirements.own or orphans or request.ledger_only):
                    self.notify(f"starting private RabbitMQ and Redis in {self.home}")
                    if lack := lack_of_threads():
                        self.notify(lack)
                request.write(self.home)
                self.spawn(max(numbers(self.home), default=0) + 1)
                (files.servers_folder(self.home) / "claim").unlink(missing_ok=True)
        self.heartbeat = Watch(self.home, "heartbeat")
        self.deadline = time.monotonic() + _TIMEOUT

    def spawn(self, number: int) -> None:
        self.launches += 1
        command = [sys.executable, "-P", "-m", f"{__package__}.supervision.supervisor", str(self.home), str(number)]
        if self.requirements.mode is Mode.LASTING and not self.requirements.in_allocation:
            command = [*logout.launcher(self.notify), *command]
        with open(files.open_log(self.home, "supervisor"), "wb") as log:
            failed = self.launches > _MOST_LAUNCHES or subprocess.call(
                command,
                env=without_secrets(os.environ),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        if failed:
            raise Unreachable(
                f"the supervisor ended{describe_limits()}. {files.last_lines(files.log_path(self.home, 'supervisor'))}"
            )

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Makes commands take turns. This only saves work, as the supervisors' numbers decide which one runs."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(filelock.Timeout, NotImplementedError):
                stack.enter_context(filelock.FileLock(files.servers_folder(self.home) / "start.lock", SILENCE, 0o600))
            yield

    def notify(self, message: str) -> None:
        if message not in self.said:
            self.said.add(message)
            self._notify(message)
