"""Puts the fields of a job and of its runs into words, for the terminal and the pages alike. It does no I/O."""

import textwrap
import time
from collections.abc import Callable, Mapping
from typing import Any

from ....model.states import RunOutcome, shown_state
from ....model.text import counted, format_duration, format_size
from .columns import as_text
from .export import command_line, pairs_text

Facts = dict[str, Any]  # The values are ready to print.

VALUES = ("result", "progress")
# A job has these from its latest run.
OF_RUN = ("exit_code", "site", "block", "host", "started", "ended", "elapsed", "cpu_time", "max_rss")
_NO_FACTS = ("id", "name", "state", "run")
_NO_RUN_FACTS = ("attempt", "outcome", "is_recorded", "program", "files", "environment")
_OUTCOMES: dict[str, str] = {
    RunOutcome.REVOKED: "replaced",
    RunOutcome.BAD_NODE: "requeued: bad node",
    RunOutcome.OUT_OF_MEMORY: "requeued: out of memory",
    **{
        outcome: f"requeued: {outcome}"
        for outcome in (
            *(RunOutcome.WALLTIME, RunOutcome.PREEMPTED, RunOutcome.CHECKPOINT),
            *(RunOutcome.LOST, RunOutcome.RESTARTED),
        )
    },
}


def _local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


_IN_WORDS: dict[str, Callable[[Any], str | None]] = {
    **dict.fromkeys(("started", "ended"), _local_time),
    **dict.fromkeys(("elapsed", "cpu_time", "time", "timeout", "silent_for"), format_duration),
    **dict.fromkeys(("memory", "max_rss", "rss_now", "gpu_memory_now"), format_size),
    "cpu_now": "{:.2f} cores".format,
    "gpu_now": "{:.2f} GPUs".format,
    **dict.fromkeys(("params", "uses", "env"), pairs_text),
    **dict.fromkeys(("after", "after_any", "sites", "reads", "writes", "inputs", "outputs"), ", ".join),
    "setup": "; ".join,
    "notes": lambda notes: "".join(f"\n    {note}" for note in notes),
    "script": lambda text: "\n" + textwrap.indent(text.rstrip("\n"), "    "),
    "git": lambda git: git["commit"] + (", dirty" if git["dirty"] else ", clean"),
    "state": shown_state,
    "command": command_line,
    "retry_on": lambda causes: ", ".join(map(str, causes)),
    **dict.fromkeys(VALUES, lambda value: pairs_text(value) if isinstance(value, dict) else as_text(value)),
}


def in_words(row: Mapping[str, Any], name: str) -> Any:
    """Takes a job's JSON, and returns one field, or None if there is nothing to say."""
    value = None if name == "progress" and row[name] == row.get("result") else row[name]
    if value is None or name not in _IN_WORDS:
        return value
    return _IN_WORDS[name](value) or None


def job_facts(row: Mapping[str, Any]) -> Facts:
    facts = {name: in_words(row, name) for name in row if name not in _NO_FACTS}
    return {name: text for name, text in facts.items() if text is not None}


def run_facts(run: Mapping[str, Any]) -> Facts:
    facts = job_facts({name: value for name, value in run.items() if name not in _NO_RUN_FACTS})
    return facts if run["is_recorded"] else facts | {"files": "unknown, as this run has no record"}


def file_facts(file: Mapping[str, Any]) -> str | None:
    """Returns the size and the version of a file of a run, or None if it was gone."""
    if file["size"] is None:
        return None
    version = f"sha256 {file['sha256']}" if file["sha256"] else _local_time(file["modified"])
    return f"{counted(file['size'], 'byte')}, {version}"


def outcome_in_words(outcome: str) -> str:
    """The first word is the one that the block picture has for the run."""
    return _OUTCOMES.get(outcome, str(outcome))


def staleness_in_words(reason: str | None, *, is_recorded: bool) -> str | None:
    """Takes the reason why a job that is done is stale."""
    if reason:
        return f"it {reason}"
    return None if is_recorded else "unknown, as its run has no record"
