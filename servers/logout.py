"""Keeps the supervisor alive where systemd's logind ends a user's processes at logout. See logind.conf(5)."""

import configparser
import contextlib
import getpass
import os
import re
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path

from . import files

_SETTINGS = ("KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers")
_LOGIND = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
_OWN_UNIT = ["systemd-run", "--user", "--scope", "--quiet", "--collect"]
_OTHER_CURES = "keep this session open, or set `site` under [broker] to run them in a batch job"


def launcher(warn: Callable[[str], None]) -> list[str]:
    """Returns the words to put before the supervisor's command. It warns if a logout would still end that."""
    in_session = "XDG_SESSION_ID" in os.environ or re.search(
        r"/session-\w+\.scope", files.read(Path("/proc/self/cgroup"))
    )
    if not (in_session and is_killed_at_logout(_logind_settings(), getpass.getuser())):
        return []
    if _ask(*_OWN_UNIT, "true") is None:
        warn(f"this host ends your processes at logout, and the servers with them; {_OTHER_CURES}")
        return []
    if (_ask("loginctl", "show-user", str(os.getuid()), "--property=Linger") or "").strip() != "Linger=yes":
        warn(
            "this host ends your processes at your last logout, and the servers with them; to keep them, run "
            f"`loginctl enable-linger`. If that is refused, {_OTHER_CURES}"
        )
    return _OWN_UNIT


def is_killed_at_logout(settings: dict[str, list[str]], user: str) -> bool:
    if user in (settings.get("KillExcludeUsers") or ["root"]):
        return False
    if only := settings.get("KillOnlyUsers"):
        return user in only
    return "".join(settings.get("KillUserProcesses", ())).lower() in ("true", "yes", "on", "1")


def _logind_settings() -> dict[str, list[str]]:
    """Only logind itself knows its built-in defaults, so its files come second."""
    lines = [shlex.split(line) for line in (_ask("busctl", "get-property", *_LOGIND, *_SETTINGS) or "").splitlines()]
    if len(lines) == len(_SETTINGS):
        # A value follows its type, and a list also its length.
        return {name: words[1 + (words[0] == "as") :] for name, words in zip(_SETTINGS, lines, strict=True)}
    parser = configparser.ConfigParser(strict=False, interpolation=None)
    with contextlib.suppress(configparser.Error, UnicodeError):
        parser.read(["/etc/systemd/logind.conf", *sorted(Path("/etc/systemd/logind.conf.d").glob("*.conf"))])
    return {name: parser.get("Login", name, fallback="").split() for name in _SETTINGS}


def _ask(*argv: str) -> str | None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=5, check=True
        ).stdout
    return None
