"""Shows a batch in a notebook, and turns its results into a data frame."""

import contextlib
import html
import re
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from ....config.errors import PilotqError
from ....model.records import BatchRecord, JobRecord
from ....model.states import JobState
from ....model.text import tally
from ..jobs.export import command_line

_REFRESH_SECONDS = 1.0


def progress_text(batch: BatchRecord) -> str:
    return f"{batch.name}: {tally(batch.counts)}" + (f"; paused, because {batch.paused}" if batch.paused else "")


def progress_html(batch: BatchRecord) -> str:
    bar = f'<progress value="{batch.total - batch.unfinished}" max="{max(batch.total, 1)}"></progress>'
    return f"<div>{bar} {html.escape(progress_text(batch))}</div>"


def display_progress(read: Callable[[], BatchRecord]) -> None:
    """Shows the progress. In a notebook it stays up to date until the batch has ended."""
    from IPython import get_ipython
    from IPython.display import display

    def forms(batch: BatchRecord) -> dict[str, str]:
        return {"text/html": progress_html(batch), "text/plain": progress_text(batch)}

    def follow(batch: BatchRecord) -> None:
        with contextlib.suppress(PilotqError):
            while not batch.settled:
                time.sleep(_REFRESH_SECONDS)
                handle.update(forms(batch := read()), raw=True)

    handle = display(forms(first := read()), raw=True, display_id=True)
    if hasattr(get_ipython(), "kernel"):  # A terminal would print each update anew.
        threading.Thread(target=follow, args=[first], daemon=True).start()


def data_frame(jobs: Iterable[tuple[JobRecord, Callable[[], Any]]]) -> Any:
    """Takes each job with a function that reads its value. A value that is a dict has a column for each key."""
    try:
        import pandas
    except ImportError:
        raise PilotqError("a data frame needs pandas; install it with `pip install pandas`") from None
    own, parameters, values, reports = [], [], [], []
    for job, read in jobs:
        row, value = job.to_json(), read() if job.state is JobState.DONE else None
        value = row["result"] if value is None else value
        parameters.append(row.pop("params"))
        progress = row.pop("progress")
        reports.append(progress if "progress" in job.fields and isinstance(progress, dict) else {})
        values.append(value if isinstance(value, dict) else {} if value is None else {"value": value})
        own.append(
            {name: cell for name, cell in row.items() if name != "result"} | {"command": command_line(row["command"])}
        )
    frame = pandas.DataFrame(own)
    for prefix, rows in (("param", parameters), ("result", values), ("progress", reports)):
        for name, column in pandas.DataFrame(rows).items():
            # A parameter becomes a number only if none is written otherwise, as 007 is.
            if prefix == "param" and all(map(_is_number, column.dropna())):
                column = pandas.to_numeric(column)
            frame[f"{prefix}_{name}" if name in frame else name] = column
    return frame


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]?\d+)?", text))
