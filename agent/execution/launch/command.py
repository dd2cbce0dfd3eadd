"""Decides what to execute for a job's command."""

import functools
import os
import re
import shutil

SHELL = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
_PLAIN = re.compile(r"[\w./][\w./+-]*(?: +[\w./:,@%+=-]+)* *", re.ASCII)
# These shell built-ins also exist as programs, which behave differently.
_SHELL_WORDS = frozenset(("cd", "command", "echo", "kill", "printf", "pwd", "test", "time", "ulimit", "umask", "wait"))


def programs(command: str | list[str], path: str) -> list[tuple[str, list[str]]]:
    """Returns the programs to try, with their arguments. Plain words skip the shell, which would double the cost."""
    words = command if isinstance(command, list) else command.split() if _PLAIN.fullmatch(command) else []
    if words and (words is command or words[0] not in _SHELL_WORDS) and (program := find_program(words[0], path)):
        return [(program, words), _through_shell(command)]
    return [_through_shell(command)]


def _through_shell(command: str | list[str]) -> tuple[str, list[str]]:
    """The shell searches PATH afresh, runs a script that has no #! line, and reports errors in the usual words."""
    name = os.path.basename(SHELL)
    words = ["--", command] if isinstance(command, str) else ['exec -- "$@"', name, *command]
    return SHELL, [name, "-c", *words]


@functools.lru_cache(maxsize=256)
def find_program(name: str, path: str) -> str | None:
    if "/" in name:
        return name
    # A relative entry depends on the job's folder, so only the shell can follow it.
    return shutil.which(name, path=path) if all(map(os.path.isabs, path.split(os.pathsep))) else None


def forget_programs() -> None:
    """A program may have been installed since, earlier on PATH."""
    find_program.cache_clear()
