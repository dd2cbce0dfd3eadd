"""Reads and checks what a job writes to $PILOTQ_RESULT, which is its progress for as long as it runs."""

import contextlib
import json
import math
import os
from collections.abc import Iterable

from ..run import Run
from .processes.spawner import RESULT_BYTES, read_result

_DEEPEST = 100
_LOOK_SECONDS = 2.0


class ResultFiles:
    """However often a job reports, the ledger hears of it only once for each look."""

    def __init__(self, folder: str) -> None:
        self._folder, self._looked = folder, 0.0

    def path(self, run: Run) -> str:
        return f"{self._folder}/result-{run.grant.ticket}.json"

    def with_news(self, runs: Iterable[Run], now: float) -> list[Run]:
        if now - self._looked < _LOOK_SECONDS or not (paths := {self.path(run): run for run in runs}):
            return []
        self._looked, names = now, []
        with contextlib.suppress(OSError):
            names = os.listdir(self._folder)
        found = (paths.get(f"{self._folder}/{name}") for name in names)
        return [run for run in found if run and self.read_progress(run, removes=False)]

    def read_progress(self, run: Run, *, removes: bool) -> bool:
        """Returns whether it has changed. A file that is half written is passed over."""
        before = run.progress
        if (written := read_result(os.fsencode(self.path(run)), removes=removes)) is not None:
            with contextlib.suppress(ValueError):
                run.progress = checked_result(written)
        return run.progress != before


def checked_result(written: bytes | str) -> str:
    """Returns the value as compact JSON. Raises ValueError with the end of a sentence about what was written."""
    if isinstance(written, str):
        raise ValueError(f"can't be read: {written}")
    if len(written) > RESULT_BYTES:
        raise ValueError("is larger than 64 KiB; keep large data in files")
    try:
        value = json.loads(written.decode("utf-8-sig"), parse_constant=_finite, parse_float=_finite)
        level = [value]
        for _ in range(_DEEPEST):
            level = [
                item
                for one in level
                if isinstance(one, list | dict)
                for item in (one.values() if isinstance(one, dict) else one)
            ]
        if level:
            raise RecursionError
        return json.dumps(value, separators=(",", ":"))
    except RecursionError:
        raise ValueError(f"is JSON that is nested more than {_DEEPEST} deep") from None
    except ValueError as error:
        raise ValueError(f"is not valid JSON: {error if written.strip() else 'the file is empty'}") from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is no number in JSON; write null, or text")
    return number
