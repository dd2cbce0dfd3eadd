"""A parallel line, and the jobs that it stands for."""

import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from ...config.errors import BadInput
from ...config.jobs.fields import check_fields, completed
from ...config.units import parse_duration
from ...ledger.submitting.spool import NewJob
from ...ledger.submitting.submission import Hold
from ...model.records import JobRecord
from .command import Command, Style
from .inputs import InputOptions, Row, grouped, read_inputs, split_command
from .results import ResultFiles


class Line:
    """`tag` is the text of --tagstring, and "" stands for the job's arguments."""

    def __init__(
        self, words: Sequence[str], options: InputOptions, style: Style, tag: str | None, notify: Callable[[str], None]
    ) -> None:
        command, rest = split_command(words)
        self.title = os.path.basename(next(iter(" ".join(command).split()), "parallel"))
        self.columns, rows = read_inputs(rest, options, notify)
        self._command = Command(command, self.columns, style)
        self._groups = grouped(rows, options, lambda some: len(os.fsencode(self._command.line(_values(some), 1))))
        self._tag = (
            None
            if tag is None
            else Command([tag or style.replace], self.columns, style._replace(quote_words=False), is_tag=True)
        )

    def jobs(
        self, fields: Mapping[str, Any], skipped: Collection[int], hold: Hold, results: ResultFiles | None
    ) -> Iterator[NewJob]:
        """Each job is named by its number."""
        defaults = check_fields(fields)
        for number, rows in enumerate(self._groups, 1):
            if number not in skipped:
                arguments = _values(rows)
                if results:
                    results.add(number, rows)
                line = self._command.line(arguments, number)
                own = {"command": line if line.strip() else ":", "name": number, "env": {"PARALLEL_SEQ": number}}
                try:
                    spec = completed(check_fields(own), defaults)
                except BadInput as error:
                    raise BadInput(f"job {number}: {error}") from None
                names = [*self.columns, *(f"arg{at}" for at in range(len(self.columns) + 1, len(arguments) + 1))]
                yield NewJob(spec | {"params": list(zip(names, arguments, strict=False))}, f"job {number}", hold=hold)

    def shown(self, skipped: Collection[int]) -> Iterator[bytes]:
        """Yields what --dry-run prints."""
        for number, arguments in enumerate(map(_values, self._groups), 1):
            if number not in skipped:
                yield tagged_line(self._command.line(arguments, number), self._tag_for(arguments, number))

    def tag(self, job: JobRecord) -> bytes:
        return self._tag_for([value for _, value in job.spec.get("params", ())], int(job.id.partition("/")[2]))

    def _tag_for(self, arguments: Sequence[str], number: int) -> bytes:
        return os.fsencode(self._tag.line(arguments, number)) + b"\t" if self._tag else b""


def tagged_line(line: str, tag: bytes) -> bytes:
    return b"".join(tag + part + b"\n" for part in os.fsencode(line).split(b"\n"))


def _values(rows: Sequence[Row]) -> list[str]:
    return [value for row in rows for value in row]


def read_jobs_limit(text: str | None) -> int | None:
    """Reads -j. Its forms for "all cores" set no limit, and the other relative forms count this machine's cores."""
    if text in (None, "0", "+0", "-0", "100%"):
        return None
    if not (match := re.fullmatch(r"([+-]?)(\d{1,9})|(\d{1,6})%", text or "", re.ASCII)):
        raise BadInput(f"-j {(text or '')[:40]}: write a number of jobs, or a form like 50% or -1")
    cores = len(os.sched_getaffinity(0))
    return max(math.ceil(cores * int(match[3]) / 100) if match[3] else cores * bool(match[1]) + int(match[0]), 1)


def read_timeout(text: str | None) -> float | None:
    if text is None:
        return None
    if text.endswith("%"):
        raise BadInput("--timeout as a share of the median run is not supported; give seconds, or a time like 5m")
    return _seconds(text) or None


def read_delay(text: str | None) -> float:
    if text and text.endswith("auto"):
        raise BadInput("--delay with `auto` is not supported; give seconds, or a time like 5m")
    return _seconds(text or "0")


def _seconds(text: str) -> float:
    return float(text) if re.fullmatch(r"\d{1,9}(\.\d*)?|\.\d+", text, re.ASCII) else parse_duration(text)


def unescaped(text: str) -> str:
    r"""Reads \t, \n, \r and octal numbers such as \0."""
    letters = {"t": "\t", "n": "\n", "r": "\r"}
    return re.sub(r"\\([tnr]|[0-3][0-7]{2}|[0-7])", lambda match: letters.get(match[1]) or chr(int(match[1], 8)), text)
