"""The one persistent ssh connection to a site, which every command, transfer and tunnel shares."""

import contextlib
import fcntl
import functools
import hashlib
import os
import re
import shutil
import socket
import stat
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from ...config.site import Site
from ...config.variables import without_secrets
from ...model.text import declared_name
from ..errors import LoginNeeded, SetupError, SiteError, missing_program
from ..process import execute

# A socket's path may have 107 bytes, and ssh needs 17 of them for a temporary suffix. ssh also expands % and $ in it.
_FIT_FOR_SOCKETS = re.compile(r"[\w/.+@-]{1,72}", re.ASCII)
_WANTS_A_PERSON = re.compile(r"Permission denied \(|Host key verification failed|Too many authentication failures")
# Sites ban addresses that connect too often, especially with failed logins.
_PAUSE, _PAUSE_AFTER_REFUSAL = 2.0, 60.0
_UNUSED_FOR = "10m"
# These turn off options that the user may have set for interactive sessions, which would break pilotq's sessions.
_PLAIN = ("ClearAllForwardings=yes", "RemoteCommand=none", "RequestTTY=no", "ForwardX11=no", "PermitLocalCommand=no")
# Without these, ssh opens a new connection when the master is gone or full.
_ONLY_THROUGH_MASTER = ("ControlMaster=no", "ProxyCommand=false", "BatchMode=yes")

_failures: dict[Path, tuple[float, type[SiteError], str]] = {}


class SessionsFull(SiteError):
    """The connection carries as many sessions as sshd allows (MaxSessions), so the command was not started."""


class Master:
    def __init__(self, site: Site, home: Path) -> None:
        assert site.ssh
        self.site, self.host = site, site.ssh
        # Sockets work on one host only, and a home may be shared.
        key = hashlib.sha256(os.fsencode(f"{home}\0{declared_name(site.name)}\0{site.ssh}\0{_boot()}")).hexdigest()[:16]
        folder = home / "ssh"
        if not _FIT_FOR_SOCKETS.fullmatch(str(folder)):
            folder = Path(f"/tmp/pilotq-ssh-{os.getuid()}")
        self.socket = folder / key

    def is_up(self) -> bool:
        if not self._has_folder():
            return False
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(str(self.socket))
            except BlockingIOError:  # The master is busy, so it is alive.
                return True
            except OSError:
                return False
        return True

    def ensure(self) -> None:
        """Connects if there is no connection yet. It never prompts the user."""
        if self.is_up():
            return
        _require_ssh()
        with self._turn():
            if self.is_up():
                return
            until, kind, message = _failures.get(self.socket, (0.0, SiteError, ""))
            if time.monotonic() < until:
                raise kind(message)
            try:
                self._connect()
            except SiteError as error:
                pause = _PAUSE_AFTER_REFUSAL if isinstance(error, LoginNeeded) else _PAUSE
                _failures[self.socket] = (time.monotonic() + pause, type(error), str(error))
                raise

    def open_on_terminal(self) -> None:
        """Connects with prompts, and stays connected until `close`."""
        _require_ssh()
        with self._turn():
            if self.is_up():
                return
            self.socket.unlink(missing_ok=True)
            argv = self._master_argv("ControlPersist=yes", "BatchMode=no")
            if subprocess.call(argv, stdout=subprocess.DEVNULL, env=without_secrets(os.environ)):
                raise SiteError(f"ssh could not log in to {self.host}")
            self._await_socket()

    def close(self) -> None:
        if self.is_up():
            execute(self.control_argv("exit"), None, self.site.command_timeout)
            deadline = time.monotonic() + self.site.command_timeout
            while self.is_up() and time.monotonic() < deadline:
                time.sleep(0.02)
        if self._has_folder() and not self.is_up():
            self.socket.unlink(missing_ok=True)

    def session_argv(self, command: str) -> list[str]:
        options = _options(*_PLAIN, *_ONLY_THROUGH_MASTER)
        return ["ssh", *_configuration(), "-S", str(self.socket), *options, "--", self.host, command]

    def bare_argv(self) -> list[str]:
        """Returns an ssh command that uses the master and reads no configuration. Any host name works with it."""
        return ["ssh", "-F", os.devnull, "-S", str(self.socket), *_options(*_ONLY_THROUGH_MASTER)]

    def control_argv(self, command: str, *arguments: str) -> list[str]:
        return [*self.bare_argv(), "-O", command, *arguments, "site"]

    def failure(self, said: str) -> SiteError:
        """Returns the error for an ssh session that failed."""
        if "Session open refused by peer" in said:
            return SessionsFull(f"{self.host} allows no further session on the ssh connection (MaxSessions)")
        return SiteError(f"ssh to {self.host} failed: {_short(said) or 'the connection was lost'}")

    def _connect(self) -> None:
        self.socket.unlink(missing_ok=True)
        argv = self._master_argv(f"ControlPersist={_UNUSED_FOR}", "BatchMode=yes")
        # BatchMode doesn't reach jump hosts. With no terminal and no askpass they can't prompt either.
        env = without_secrets(os.environ) | {"SSH_ASKPASS_REQUIRE": "never", "SSH_ASKPASS": "false"}
        status, _, stderr = execute(argv, None, self.site.command_timeout, env=env, label=f"ssh to {self.host}")
        said = stderr.decode(errors="replace")
        if status == 0:
            self._await_socket()
        elif _WANTS_A_PERSON.search(said) and "IDENTIFICATION HAS CHANGED" not in said:
            raise LoginNeeded(
                f"ssh to {self.host} needs you ({_short(said)}); run: pilotq login {declared_name(self.site.name)}"
            )
        elif "IDENTIFICATION HAS CHANGED" in said:
            raise SetupError(
                f"{self.failure(said)}\nIf the site has announced a new key, remove the old one as it says"
            )
        else:
            raise self.failure(said)

    def _await_socket(self) -> None:
        deadline = time.monotonic() + 5
        while not self.is_up():
            if time.monotonic() > deadline:
                raise SiteError(f"ssh logged in to {self.host}, but keeps no connection at {self.socket}")
            time.sleep(0.02)

    def _master_argv(self, *options: str) -> list[str]:
        lasting = _options("ControlMaster=yes", "ServerAliveInterval=10", "ServerAliveCountMax=3", *_PLAIN, *options)
        return ["ssh", *_configuration(), "-S", str(self.socket), *lasting, "-f", "-N", "--", self.host]

    def _has_folder(self) -> bool:
        try:
            found = self.socket.parent.lstat()
        except OSError:
            return False
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise SetupError(f"{self.socket.parent} must be a folder that only you can enter; remove it")
        return True

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Holds a lock, so that only one of the threads and commands that find no connection opens it."""
        try:
            self.socket.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.socket.parent.mkdir(0o700, exist_ok=True)
            self._has_folder()
            with open(os.open(self.socket.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)) as lock:
                deadline = time.monotonic() + self.site.command_timeout
                while not _take(lock.fileno()):
                    if time.monotonic() > deadline:
                        raise SiteError(f"another command is still logging in to {self.host}")
                    time.sleep(0.05)
                yield
        except OSError as error:
            raise SiteError(f"could not run ssh to {self.host}: {error}") from None


def _require_ssh() -> None:
    if not shutil.which("ssh"):
        raise missing_program("ssh", "reaches remote sites")


def _take(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # On a file system without locks, the worst result is an extra connection.
        return not isinstance(error, BlockingIOError)
    return True


@functools.cache
def _boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text()


def _configuration() -> list[str]:
    named = os.environ.get("PILOTQ_SSH_CONFIG")
    return ["-F", named] if named else []


def _options(*options: str) -> list[str]:
    return [word for option in options for word in ("-o", option)]


def _short(said: str) -> str:
    """Returns the end of ssh's output, since a site's banner comes first."""
    return "\n".join(said.strip().splitlines()[-15:])[-1500:]
