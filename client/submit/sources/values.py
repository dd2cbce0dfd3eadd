"""Reads the values that --array and --param list."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence

from ....config import limits
from ....config.errors import BadInput
from .template import key

_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18})(?::([1-9]\d{0,17}))?)?", re.ASCII)
_LIKE_A_RANGE = re.compile(r"-?\d+(\.\d+)?(-|\.\.|:)\d+(\.\d+)?(:\d+(\.\d+)?)?", re.ASCII)
_ENDLESS_RANGE = re.compile(r"\d{1,18}-[1-9]\d{18,}", re.ASCII)
_NAME = re.compile(r"[^\W\d][\w.-]*")


def array_numbers(text: str) -> tuple[Iterator[str], int]:
    """Returns the numbers, and how many there are."""
    spans = []
    for part in text.partition("%")[0].split(","):
        if not (span := _span(part.strip())):
            raise BadInput(f"--array: can't read the range {part[:40]!r}. Write, for example, 1-12, 0-99:10 or 1,5-8")
        spans.append(span)
    check_count("--array", size := sum(len(numbers) for numbers, _ in spans))
    return itertools.chain(*(map(f"{{:0{width}}}".format, numbers) for numbers, width in spans)), size


def read_params(texts: Sequence[str], notify: Callable[[str], None]) -> dict[str, list[str]]:
    """Reads texts such as `lr=0.1,0.01` and `seed=1-3`. A backslash makes a comma or a dash plain text."""
    params: dict[str, list[str]] = {}
    check_count("--param", math.prod(_count(text.partition("=")[2]) for text in texts))
    for text in texts:
        name, equals, listed = text.partition("=")
        if not equals or not _NAME.fullmatch(name):
            raise BadInput(f"--param {text[:40]}: write NAME=VALUE,VALUE or NAME=1-10")
        if key(name) in map(key, params):
            raise BadInput(f"--param {name} is given twice; list all its values in one, as in {name}=a,b")
        values = params[name] = []
        for item in _items(listed):
            if not item:
                raise BadInput(f"--param {name} has an empty value; list its values with commas and no spaces")
            if "-" in item and (span := _span(item)):
                values += (str(number).zfill(span[1]) for number in span[0])
                continue
            if _ENDLESS_RANGE.fullmatch(item):
                check_count("--param", limits.BATCH_JOBS + 1)
            if _LIKE_A_RANGE.fullmatch(item):
                notify(f"--param {name}: {item} is one value; a range has rising whole numbers, as in 1-9 or 0-99:10")
            values.append(re.sub(r"\\([,-])", r"\1", item))
        if len(set(values)) < len(values):
            notify(f"--param {name} has a value twice, so some jobs are the same")
    return params


def _items(listed: str) -> list[str]:
    return [item.strip() for item in re.split(r"(?<!\\),", listed)]


def _count(listed: str) -> int:
    return sum(len(span[0]) if (span := _span(item)) else 1 for item in _items(listed))


def combinations(params: dict[str, list[str]]) -> Iterator[tuple[str, ...]]:
    """The last parameter changes fastest."""
    return itertools.product(*params.values())


def _span(text: str) -> tuple[range, int] | None:
    """Returns the numbers, and the width that leading zeros give them."""
    match = _RANGE.fullmatch(text)
    numbers = match and range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
    return (numbers, len(match[1])) if match and numbers else None


def check_count(option: str, count: int) -> None:
    if count > limits.BATCH_JOBS:
        raise BadInput(f"{option}: a batch may have at most {limits.BATCH_JOBS:,} jobs; use several")
