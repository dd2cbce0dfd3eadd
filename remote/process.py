"""Runs one command on this machine, with a timeout."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence

from ..config.variables import without_secrets
from ..model.text import format_duration
from .errors import SiteError
from .outcome import NOT_FOUND


def execute(
    argv: Sequence[str],
    stdin: bytes | None,
    timeout: float | None,
    *,
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
    label: str | None = None,
) -> tuple[int, bytes, bytes]:
    """Returns the exit status, stdout and stderr. On a timeout the command's whole process group is killed."""
    is_named_script = len(argv) > 3 and tuple(argv[:2]) == ("bash", "-c")
    label = label or os.path.basename(argv[3 if is_named_script else 0])
    try:
        # Output goes to files, as a daemon that the command leaves behind, such as ssh's master, holds pipes open.
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            try:
                process = subprocess.Popen(
                    argv,
                    stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
                    stdout=stdout,
                    stderr=stderr,
                    cwd=cwd,
                    env=without_secrets(os.environ) if env is None else env,
                    start_new_session=True,
                )
            except (FileNotFoundError, PermissionError) as error:
                missing = isinstance(error, FileNotFoundError) and error.filename == argv[0]
                cause = "command not found" if missing else error.strerror
                return NOT_FOUND, b"", os.fsencode(f"{error.filename}: {cause}")
            finished = _finish(process, stdin, timeout)
            stdout.seek(0)
            stderr.seek(0)
            if not finished:
                said = stderr.read(1000).decode(errors="replace").strip()
                waited = format_duration(timeout or 0)
                raise SiteError(f"{label} gave no answer in {waited} (command_timeout)" + (f": {said}" if said else ""))
            status = process.returncode
            return status if status >= 0 else 128 - status, stdout.read(), stderr.read()
    except OSError as error:
        raise SiteError(f"could not run {label}: {error}") from None


def kill_group(process: "subprocess.Popen[bytes]") -> None:
    """Kills a process that leads its own group, and the rest of that group."""
    if process.returncode is None:  # Once it is reaped, its id may belong to another process.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        # A process inside a hung file system can't die, and must not hang us too.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
    if process.stdin:
        with contextlib.suppress(OSError):
            process.stdin.close()


def _finish(process: "subprocess.Popen[bytes]", stdin: bytes | None, timeout: float | None) -> bool:
    try:
        process.communicate(stdin, timeout)
    except subprocess.TimeoutExpired:
        return False
    finally:
        kill_group(process)
    return True
