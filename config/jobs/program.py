"""Names the program that a job runs. Jobs of one program and shape are expected to take about the same time."""

import functools
import os
import re

from .fields import Spec

_RUNS_ANOTHER = re.compile(
    r"(python|pypy|perl|ruby|julia|java|node|Rscript|R|(ba|da|z|k|t?c)?sh|env|time|nice|nohup|timeout|exec|srun|mpirun"
    r"|mpiexec|cd|&&|\w+=.*|-.*)?"
)
_WORDS, _LONGEST = 12, 60


def program_of(spec: Spec) -> str:
    """Returns a name without digits, so that `part_1.sh` and `part_2.sh` count as one program."""
    command = spec.get("command", "")
    text = command if isinstance(command, str) else " ".join(command[:_WORDS])
    # Bytes drop their digits several times faster than text.
    return _first_program(text[: 4 * _LONGEST].encode(errors="replace").translate(None, b"0123456789"))


@functools.lru_cache(maxsize=1024)
def _first_program(text: bytes) -> str:
    words = text.decode().split()[:_WORDS]
    for before, word in zip(["", *words], words, strict=False):
        name = os.path.basename(word).rstrip(".;")
        if before != "cd" and not (_RUNS_ANOTHER.fullmatch(name) or _RUNS_ANOTHER.fullmatch(word)):
            return re.sub(r"[^A-Za-z_.+-]", "", name)[-_LONGEST:]
    return ""
