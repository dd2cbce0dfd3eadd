"""Compares the memory and time that a batch's jobs asked for with what they used."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from ...config.jobs.fit import memory_class, time_class
from ...ledger.reader import PAGE, Reader
from ...model.reasons import Why
from ...model.records import JobRecord
from ...model.states import JobState
from ...model.text import format_duration, format_size

_FIELDS = ("spec", "override", "started", "ended", "max_rss", "cpu_time", "reason", "reason_code", "exit_code")
_MOST_KINDS = 10  # A stage with more different requests gets one row for all of them.
_MARGIN = 1.25


@dataclass
class _Use:
    example: str = ""  # This is the name of the first of the jobs.
    jobs: int = 0
    cut_short: int = 0
    memory: int = 0
    memory_needed: int = 0  # A job that was stopped for its memory needs more than it used.
    seconds: float = 0.0
    seconds_needed: float = 0.0
    core_seconds: float = 0.0
    cpu_seconds: float = 0.0

    def add(self, job: JobRecord, cores: int, asked: int) -> None:
        memory, seconds = int(job.fields.get("max_rss", 0)), job.elapsed(None) or 0.0
        code = job.reason.code if job.reason else None
        self.jobs += 1
        self.example = self.example or job.id.partition("/")[2]
        self.memory, self.seconds = max(self.memory, memory), max(self.seconds, seconds)
        ran_out = code is Why.OVER_MEMORY or (job.fields.get("exit_code") == "137" and code is not Why.TIMED_OUT)
        self.memory_needed = max(self.memory_needed, 2 * max(memory, asked) if ran_out else math.ceil(memory * _MARGIN))
        self.cut_short += ran_out or code is Why.TIMED_OUT
        self.seconds_needed = max(self.seconds_needed, seconds * (2 if code is Why.TIMED_OUT else _MARGIN))
        if "cpu_time" in job.fields:
            self.core_seconds += seconds * cores
            self.cpu_seconds += float(job.fields["cpu_time"])


def requests(reader: Reader, batch: str) -> list[dict[str, Any]]:
    """Returns a row for the ended jobs of each stage and request."""
    by_request: dict[str, dict[tuple[Any, ...], _Use]] = defaultdict(lambda: defaultdict(_Use))
    together: dict[str, _Use] = defaultdict(_Use)
    largest: dict[str, tuple[Any, ...]] = defaultdict(lambda: (0, 0, 0))
    for names in reader.name_pages(batch, size=4 * PAGE):
        for job in reader.job_fields([f"{batch}/{name}" for name in names if name], (*_FIELDS, "stage")):
            if job.state in (JobState.DONE, JobState.FAILED) and "started" in job.fields:
                spec, stage = job.spec, job.fields.get("stage", "")
                request = (spec.get("cores", 1), spec.get("memory", 0), spec.get("time", 0))
                together[stage].add(job, *request[:2])
                largest[stage] = tuple(map(max, largest[stage], request))
                if len(by_request[stage]) <= _MOST_KINDS:
                    by_request[stage][request].add(job, *request[:2])
    described, rows = reader.store.get("hgetall", f"stages:{batch}"), []
    for stage, kinds in by_request.items():
        program = json.loads(described.get(stage, "{}")).get("program") or None
        shown = kinds if len(kinds) <= _MOST_KINDS else {largest[stage]: together[stage]}
        rows += [{"stage": program, "example": use.example} | _row(use, *request) for request, use in shown.items()]
    return rows


def _row(use: _Use, cores: int, memory: int, time: float) -> dict[str, Any]:
    suggested = {
        "memory": use.memory and memory_class(max(use.memory_needed, 16 << 20), ()),
        "time": time_class(max(use.seconds_needed, 1), ()),
    }
    options = (
        f"--memory {format_size(suggested['memory'])} " * bool(use.memory)
        + f"--time {format_duration(suggested['time'])}"
    )
    return {
        "jobs": use.jobs,
        "cut_short": use.cut_short,
        "asked": {"cores": cores, "memory": memory or None, "time": time or None},
        "used": {
            "cores": round(cores * use.cpu_seconds / use.core_seconds, 2) if use.core_seconds else None,
            "memory": use.memory or None,
            "time": use.seconds,
        },
        "suggested": {"memory": suggested["memory"] or None, "time": suggested["time"], "options": options},
    }
