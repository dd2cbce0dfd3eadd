"""Copies a list of files to or from a remote site with rsync, for as long as it makes progress."""

import math
import os
import select
import shutil
import subprocess
import tempfile
from collections.abc import Sequence

from ..config.variables import without_secrets
from .errors import SiteError, missing_program
from .outcome import Outcome
from .process import kill_group
from .ssh.runner import SshRunner, in_a_session

_PURPOSE = "carries inputs and outputs"
_TIMED_OUT = 30
_PLAIN_COPIES = ("--protect-args", "--copy-links", "--times", "--perms", "--chmod=Du+rwx")


def require(runner: SshRunner) -> None:
    """Raises `SetupError` unless both ends have rsync. It must be there without a login shell, as ssh starts none."""
    if runner.bash("type -P rsync")[0]:
        raise missing_program("rsync", _PURPOSE, f"on {runner.site.ssh}")
    if not shutil.which("rsync"):
        raise missing_program("rsync", _PURPOSE)


def send(runner: SshRunner, names: Sequence[str], source: str, target: str, by_content: bool) -> None:
    """Copies the named files to the site. A file replaces a folder of the same name."""
    timeout = f"--timeout={math.ceil(runner.site.command_timeout)}"
    options = ["--force", timeout, *(["--checksum"] if by_content else [])]
    _copy(runner, names, [*options, "--", f"{source}/", f"site:{target}/"], None)


def fetch(runner: SshRunner, names: Sequence[str], source: str, target: str) -> None:
    """Copies the named files from the site.

    A receiving rsync ignores --timeout in the middle of a file, so its progress reports are used to detect a stall.
    """
    arguments = ["--progress", "--outbuf=N", "--", f"site:{source}/", f"{target}/"]
    _copy(runner, names, arguments, runner.site.command_timeout + 1)


def _copy(runner: SshRunner, names: Sequence[str], arguments: Sequence[str], silence: float | None) -> None:
    # "." is left out, so the folder keeps its permissions. rsync drops the slash, which stops "#name" being a comment.
    listed = b"".join(os.fsencode(f"/{name}\0") for name in names if name != ".")
    master, shell = runner.master, f"--rsh={' '.join(runner.master.bare_argv())}"

    def attempt() -> None:
        try:
            status, said = _run(
                ["rsync", "--files-from=-", "--from0", *_PLAIN_COPIES, shell, *arguments], listed, silence
            )
        except FileNotFoundError:
            raise missing_program("rsync", _PURPOSE) from None
        except OSError as error:
            raise SiteError(f"could not run rsync, which carries inputs and outputs: {error.strerror}") from None
        if status == _TIMED_OUT:
            raise SiteError(f"a transfer with {runner.site.name} stood still for longer than command_timeout")
        if status and "Session open refused" in said:
            raise master.failure(said)
        if status:
            require(runner)
            raise SiteError(f"rsync with {runner.site.name} failed: {Outcome(status, '', said).words()}")

    if listed:
        in_a_session(master, attempt)


def _run(argv: Sequence[str], listed: bytes, silence: float | None) -> tuple[int, str]:
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stderr:
        stdin.write(listed)
        stdin.seek(0)
        env = without_secrets(os.environ)
        process = subprocess.Popen(
            argv, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr, env=env, start_new_session=True
        )
        assert process.stdout
        try:
            output = select.poll()
            output.register(process.stdout, select.POLLIN)
            while output.poll(silence and silence * 1000):
                if not os.read(process.stdout.fileno(), 65536):
                    status = process.wait()
                    stderr.seek(0)
                    return status, stderr.read(65536).decode(errors="replace")
            return _TIMED_OUT, ""
        finally:
            kill_group(process)
            process.stdout.close()
