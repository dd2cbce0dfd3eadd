"""What to execute for a job's command."""

import functools
import os
import re
import shutil

_SHELL = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
_PLAIN = re.compile(r"[\w./][\w./+-]*(?: +[\w./:,@%+=-]+)* *", re.ASCII)
# These exist as programs too, and differ there.
_SHELL_WORDS = frozenset(("cd", "command", "echo", "kill", "printf", "pwd", "test", "time", "ulimit", "umask", "wait"))


def resolve(command: str | list[str], path: str) -> tuple[str, list[str]]:
    """The program and its arguments. A line of plain words skips the shell, which would double its cost."""
    if isinstance(command, list):
        return (program, command) if (program := _find(command[0], path)) else through_shell(command)
    if _PLAIN.fullmatch(command):
        words = command.split()
        if words[0] not in _SHELL_WORDS and (program := _find(words[0], path)):
            return program, words
    return through_shell(command)


def through_shell(command: str | list[str]) -> tuple[str, list[str]]:
    """The way that searches PATH afresh, runs a script with no #! line, and says in the usual words what is wrong."""
    name = os.path.basename(_SHELL)
    words = ["--", command] if isinstance(command, str) else ['exec -- "$@"', name, *command]
    return _SHELL, [name, "-c", *words]


@functools.lru_cache(maxsize=256)
def _find(name: str, path: str) -> str | None:
    if "/" in name:
        return name
    # A relative entry depends on the job's folder, so only the shell can follow it.
    return shutil.which(name, path=path) if all(map(os.path.isabs, path.split(os.pathsep))) else None


def forget_programs() -> None:
    """A program may have been installed since, earlier on PATH."""
    _find.cache_clear()
