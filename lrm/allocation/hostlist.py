"""Slurm's short form of a list of hosts."""

import itertools
import math
import re

MOST_HOSTS = 1_000_000

_NAME = re.compile(r"(?:[^,\[\]]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?", re.ASCII)


def expand(text: str) -> list[str]:
    """Expands a host list, so that `a[01-02],b` gives a01, a02 and b. Raises ValueError if it is invalid."""
    names = _NAME.findall(text)
    if ",".join(names) != text:
        raise ValueError(f"not a list of hosts: {text[:80]!r}")
    hosts: list[str] = []
    for name in names:
        pieces = re.split(r"\[(.*?)\]", name, flags=re.S)
        choices = [_numbers(piece) if index % 2 else [piece] for index, piece in enumerate(pieces)]
        if len(hosts) + math.prod(map(len, choices)) > MOST_HOSTS:
            raise ValueError(f"too many hosts: {text[:80]!r}")
        hosts += map("".join, itertools.product(*choices))
    return hosts


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        match = _RANGE.fullmatch(part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not match or not 0 < len(span) <= MOST_HOSTS - len(numbers):
            raise ValueError(f"not a range of hosts: {part[:80]!r}")
        numbers += (str(number).zfill(len(match[1])) for number in span)
    return numbers
