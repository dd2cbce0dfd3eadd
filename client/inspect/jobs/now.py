"""What running jobs use at this moment, as their agents tell when asked."""

from collections.abc import Iterable, Sequence
from typing import Any

from ....ledger import usage_now
from ....ledger.history import History
from ....ledger.reader import Reader
from ....model.records import JobRecord
from ....model.states import JobState
from ....model.text import format_duration, format_size
from ....model.usage_now import UsageNow

MOST_JOBS = 5000  # Past this, a summary would take too long.
_FIELDS = ("holder", "ticket", "started", "shape", "spec", "override", "stage", "host", "taken_cores")


class Now:
    """It asks each agent once, so make a new one for a new look."""

    def __init__(self, reader: Reader) -> None:
        self._store, self._asked, self._found = reader.store, set[str](), dict[tuple[str, int], UsageNow]()

    def ask_about(self, jobs: Iterable[JobRecord]) -> "Now":
        """This saves time, as all their agents then answer at once."""
        agents = {job.fields.get("holder", "") for job in jobs if job.state is JobState.RUNNING} - self._asked
        self._asked |= agents
        self._found.update(usage_now.ask(self._store, agents))
        return self

    def of(self, job: JobRecord) -> UsageNow:
        if job.state is not JobState.RUNNING:
            return UsageNow()
        return self.ask_about([job])._found.get((job.id, int(job.fields.get("ticket", 0))), UsageNow())

    def known(self, job: JobRecord) -> dict[str, Any]:
        return {name: value for name, value in self.of(job)._asdict().items() if value is not None}


def running_jobs(reader: Reader, batch: str) -> list[JobRecord]:
    jobs = reader.job_fields(History(reader.store).held_ids(batch), _FIELDS)
    return [job for job in jobs if job.state is JobState.RUNNING]


def in_all(reader: Reader, jobs: Sequence[JobRecord]) -> dict[str, Any]:
    """Returns the sums over the jobs that tell, the longest silence, and how many jobs have told their CPU use."""
    now = Now(reader).ask_about(jobs)
    usages = [now.known(job) for job in jobs]
    total: dict[str, Any] = {"jobs": sum("cpu_now" in usage for usage in usages)}
    for name in ("cpu_now", "rss_now", "gpu_now", "gpu_memory_now", "silent_for"):
        values = [usage[name] for usage in usages if name in usage]
        total[name] = round((max if name == "silent_for" else sum)(values), 2) if values else None
    return total


def described(reader: Reader, jobs: Sequence[JobRecord]) -> dict[str, str]:
    now = Now(reader).ask_about(jobs)
    return {job.id: in_words(now.of(job)) for job in jobs}


def in_words(usage: UsageNow) -> str:
    parts = (
        usage.cpu_now is not None and f"{usage.cpu_now:.1f} cores",
        usage.rss_now and format_size(usage.rss_now),
        usage.gpu_now is not None and f"{usage.gpu_now:.1f} GPUs",
        usage.gpu_memory_now and f"{format_size(usage.gpu_memory_now)} on GPUs",
        usage.silent_for is not None and f"silent for {format_duration(round(usage.silent_for))}",
    )
    return ", ".join(part for part in parts if isinstance(part, str))
