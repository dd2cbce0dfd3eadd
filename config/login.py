"""The environment of a fresh login, which holds nothing of the shell that started this process."""

import contextlib
import functools
import os
import pwd
import subprocess
import tempfile

from .variables import without_private

LOGIN_PATH = "/usr/local/bin:/usr/bin:/bin"
_LOGIN_SECONDS = 120


def user_name() -> str:
    with contextlib.suppress(KeyError):  # A container may run under a user id that has no name.
        return pwd.getpwuid(os.getuid()).pw_name
    return str(os.getuid())


@functools.cache
def login_environment() -> dict[str, str]:
    """Runs the user's profile once. Raises OSError if that does not end."""
    env = {"HOME": os.path.expanduser("~"), "USER": user_name(), "LOGNAME": user_name(), "PATH": LOGIN_PATH}
    # A job that submits jobs must find the same servers.
    env |= {name: os.environ[name] for name in ["PILOTQ_HOME"] if name in os.environ}
    with tempfile.TemporaryFile() as file:
        # The profile may print anything, so the variables have a descriptor of their own.
        argv = ["/bin/bash", "-l", "-c", f"exec /usr/bin/env -0 >&{file.fileno()}"]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        try:
            subprocess.call(argv, timeout=_LOGIN_SECONDS, env=env, cwd="/", pass_fds=[file.fileno()], **quiet)  # type: ignore[arg-type]
        except subprocess.TimeoutExpired:
            raise OSError(0, f"your login profile did not end within {_LOGIN_SECONDS} s") from None
        file.seek(0)
        entries = os.fsdecode(file.read()).split("\0")
    return without_private(env | dict(entry.split("=", 1) for entry in entries if "=" in entry))
