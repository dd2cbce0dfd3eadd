"""Slips in a command after `--`."""

import contextlib
import fcntl
import os
import re
import shlex
import shutil
import stat
import struct
import termios
from collections.abc import Iterator, Sequence

from .....batch_scripts.directives.batch_script import unmet_expectation
from .....config import limits
from .....config.errors import BadInput

_OF_PARALLEL = re.compile(r"\{(?:\d*(?:\.|/|//|/\.)?|#)\}")
_RUNS_PARALLEL = re.compile(r"parallel\b|\b(sem|parset|rush)\b")
_PLACEHOLDER = re.compile(r"(?<![${])\{(index|line|path|stem)\}")
_OPTIONS = {"index": "--array 1-10", "line": "--lines FILE", "path": "--files 'GLOB'", "stem": "--files 'GLOB'"}
_OPERATORS = ("|", "&&", "||", ">", ">>", "2>", "<", "2>&1")
_TAKE_OPERATORS = ("awk", "cut", "egrep", "expr", "grep", "paste", "parallel", "sort", "ssh", "test", "tr", "[")
_WORDS_READ = 8


def command_notes(command: Sequence[str], *, is_sweep: bool, is_array: bool) -> Iterator[str]:
    """Yields notices, and refuses a line of GNU parallel's that nothing in the command would read."""
    texts = {word: text for word in command[:_WORDS_READ] if (text := _script_text(word, word == command[0]))}
    cut = next((at for at, word in enumerate(command) if re.fullmatch(r"::::?\+?", word)), None)
    if cut is not None and not any(map(_RUNS_PARALLEL.search, [*command[:cut], *texts.values()])):
        advice = f"for a job for each value, write: pilotq parallel {shlex.join(command)[:200]}"
        if any(map(_OF_PARALLEL.search, command[:cut])):
            raise BadInput(f"{command[cut]} would go to {command[0][:40]} as a plain word; {advice}")
        yield f"{command[cut]} goes to {command[0][:40]} as a plain word; {advice}"
    if not is_sweep and (found := next(filter(None, map(_PLACEHOLDER.search, command)), None)):
        yield f"{found[0]} is not filled in, because this is one job; add {_OPTIONS[found[1]]} for many"
    variable = re.search(r"\$\{?(PILOTQ_INDEX|\w+_(?:TASK_ID|ARRAY_INDEX|ARRAYID|JOBINDEX))\b", " ".join(command))
    if variable and not any(re.fullmatch(r"-[a-z]*c[a-z]*", word) for word in command):
        yield f"${variable[1]} stays plain text, because no shell reads this command; write {{index}}"
    operator = next((word for word in command[1:] if word in _OPERATORS), None)
    if operator and not set(_TAKE_OPERATORS).intersection(map(os.path.basename, command[: command.index(operator)])):
        yield f"{operator} goes to {command[0][:40]} as a plain word; for a shell line, write: -- sh -c 'LINE'"
    for word, text in texts.items():
        if "\r\n" in text and word != command[0] and re.search(r"\.(ba)?sh$", word):
            yield f"{word} has Windows line endings, which a shell reads as part of each line; run dos2unix on it"
        if note := unmet_expectation(text, word, is_array=is_array):
            yield note


def unread_input() -> str | None:
    """A job's stdin is empty, so data that is piped to pilotq would be dropped."""
    with contextlib.suppress(OSError):
        mode = os.fstat(0).st_mode
        if (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)) and struct.unpack(
            "i", fcntl.ioctl(0, termios.FIONREAD, b"0000")
        )[0]:
            return "jobs don't read pilotq's stdin; give them a file with --stdin, or use --lines - for a job a line"
    return None


def _script_text(word: str, is_program: bool) -> str | None:
    path = shutil.which(word) if is_program and "/" not in word else word
    with contextlib.suppress(OSError, ValueError):
        if path and os.path.isfile(path) and os.path.getsize(path) <= limits.SCRIPT_BYTES:
            with open(path, "rb") as file:
                data = file.read()
            return None if b"\0" in data else data.decode(errors="replace")
    return None
