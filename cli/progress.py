"""Shows a batch's progress on stderr, as a bar on a terminal and as plain lines elsewhere."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from ..model.printable import plain
from ..model.records import BatchRecord
from ..model.states import JobState, unfinished_state
from .common import say, tally

_BAR_AFTER = 0.3  # A shorter run would end before the progress bar's library had loaded.
_LINE_SECONDS = 10.0
_STALL_SECONDS = 5.0


class Progress:
    """A progress display. It calls `explain` to say why nothing is running when the batch stalls."""

    def __init__(self, explain: Callable[[], str], *, is_asked_for: bool = False) -> None:
        self._explain = explain
        self._line_seconds = 0.0 if is_asked_for else _LINE_SECONDS
        self._began = self._printed = self._moved = time.monotonic()
        self._counts: dict[str, int] = {}
        self._said = self._line = ""
        self._bar: Any = None

    def update(self, batch: BatchRecord) -> None:
        now, counts = time.monotonic(), batch.counts
        if counts != self._counts or counts[JobState.RUNNING]:
            self._counts, self._moved = counts, now
        if now - self._moved > _STALL_SECONDS:
            self._moved, cause = now, self._explain()
            # A cause that differs only in its numbers and durations is not shown again.
            gist = "".join(letter for letter in cause if letter.isalpha() and letter not in "hms")
            if cause and gist != self._said:
                self._said = gist
                with self.aside():
                    say(cause)
        if not sys.stderr.isatty():
            if now - self._printed >= self._line_seconds and (line := f"{batch.name}: {tally(counts)}") != self._line:
                self._printed, self._line = now, line
                say(line)
        elif now - self._began > _BAR_AFTER:
            self._draw(batch)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Hides the bar until the next update, so that other text can be written."""
        self.close()
        yield

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    def _draw(self, batch: BatchRecord) -> None:
        ended = batch.total - batch.unfinished
        if not self._bar:
            from rich import progress
            from rich.console import Console

            columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
            text = progress.TextColumn("{task.description}", markup=False)
            options: dict[str, Any] = {"redirect_stdout": False, "redirect_stderr": False, "transient": True}
            self._bar = progress.Progress(*columns, text, console=Console(stderr=True), **options)
            self._task = self._bar.add_task("", completed=ended)
        others = {state: count for state, count in batch.counts.items() if state in (JobState.RUNNING, JobState.FAILED)}
        description = plain(
            f"{batch.name}: {tally(others) if any(others.values()) else unfinished_state(batch.counts)}"
        )
        self._bar.update(self._task, total=batch.total, completed=ended, description=description)
        self._bar.start()
