"""A real, private sshd on loopback, with keys of its own and a separate home folder for the "remote" side."""

import contextlib
import os
import pwd
import shutil
import signal
import socket
import subprocess

import psutil
import pytest

from .basics import wait_for
from .clusters import open_folder

HOST = "far"


class Sshd:
    """`host` is the value for a site's `ssh`, once $PILOTQ_SSH_CONFIG names `config`; `env` holds that variable."""

    host = HOST

    def __init__(self, folder, port, process):
        self.dir = folder
        self.port = port
        self.home = folder / "home"
        self.config = folder / "ssh_config"
        self.env = {"PILOTQ_SSH_CONFIG": str(self.config)}
        self._process = process

    def connections(self):
        """The sshd processes that serve live connections."""
        found = []
        for child in psutil.Process(self._process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if child.name().startswith("sshd") and child.status() != psutil.STATUS_ZOMBIE:
                    found.append(child)
        return found

    def cut(self):
        """Drop every live connection. New ones are accepted, and what was started through the old ones runs on."""
        for process in self._signal(signal.SIGKILL):
            wait_for(lambda process=process: is_gone(process), "a connection to end")

    def freeze(self):
        """Stall every live connection, as a network that drops packets does. `cut` ends them."""
        self._signal(signal.SIGSTOP)

    def logins(self):
        """How many connections have logged in so far."""
        return self.log().count("Accepted publickey")

    def log(self):
        return (self.dir / "sshd.log").read_text()

    def _signal(self, number):
        processes = self.connections()
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        return processes


@contextlib.contextmanager
def sshd(env=None, options=()):
    """An `Sshd`. Its sessions get `env`, such as a private cluster's; `options` are lines of sshd_config.

    While it runs, $PILOTQ_SSH_CONFIG is set in this process.
    """
    program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("sshd is not installed; its package is openssh-server")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", 0o755, exist_ok=True)  # as root it insists on this empty folder
    with open_folder() as folder, pytest.MonkeyPatch.context() as patch:
        port = _free_port()
        _configure(folder, port, env or {}, options)
        argv = [program, "-D", "-f", folder / "sshd_config", "-E", folder / "sshd.log"]
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL, start_new_session=True) as process:
            server = Sshd(folder, port, process)
            try:
                wait_for(lambda: process.poll() is not None or (folder / "sshd.pid").exists(), "sshd to listen")
                assert process.poll() is None, server.log()
                patch.setenv("PILOTQ_SSH_CONFIG", str(server.config))
                yield server
            finally:
                if process.poll() is None:
                    server.cut()
                    process.terminate()


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _configure(folder, port, env, options):
    (folder / "home").mkdir(0o700)
    for key in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    shutil.copy(folder / "user_key.pub", folder / "authorized_keys")
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host_key.pub').read_text()}")
    variables = " ".join(_quoted(f"{name}={value}") for name, value in ({"HOME": folder / "home"} | env).items())
    server = [
        *options,  # the first value of a key counts
        f"ListenAddress 127.0.0.1:{port}",
        f"HostKey {folder}/host_key",
        f"PidFile {folder}/sshd.pid",
        f"AuthorizedKeysFile {folder}/authorized_keys",
        "AuthenticationMethods publickey",
        "StrictModes no",  # the keys lie under /tmp
        "UsePAM no",
        "PermitUserRC no",
        f"SetEnv {variables}",
    ]
    client = [
        "Host *",
        "HostName 127.0.0.1",
        f"Port {port}",
        f"User {pwd.getpwuid(os.getuid()).pw_name}",
        f"IdentityFile {folder}/user_key",
        "IdentitiesOnly yes",
        "IdentityAgent none",
        f"UserKnownHostsFile {folder}/known_hosts",
        "GlobalKnownHostsFile /dev/null",
    ]
    (folder / "sshd_config").write_text("\n".join(server) + "\n")
    (folder / "ssh_config").write_text("\n".join(client) + "\n")


def _quoted(text):
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
