"""What to tell the ledger of a run that is over. Pure."""

import math
import signal
from collections.abc import Collection
from typing import Any

from ...config.jobs.fit import eligible, time_class
from ...config.site import Site
from ...model.text import format_duration
from ..run import Run, Stop

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGKILL, signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)


def report_delay(run: Run) -> float:
    """How long a failure waits, in case the batch system has signalled the job just before its agent."""
    if run.stop or not run.status:
        return 0.0
    return 1.0 if -run.status in _ENDING_SIGNALS or run.status - 128 in _ENDING_SIGNALS else 0.03


def result(run: Run, longest: float | None = None, own_offer: float = math.inf) -> dict[str, Any]:
    """`longest` is the most time that any site can give this job, and `own_offer` what this block gave when new."""
    grant = run.grant
    fields: dict[str, Any] = {"id": grant.id, "ticket": grant.ticket, "started": run.started, "ended": run.ended}
    fields["log_from"] = run.log_from
    if run.log_last is not None:
        fields["log_last"] = run.log_last
    if run.max_rss:
        fields["max_rss"] = run.max_rss
    if run.value:
        fields["value"] = run.value
    stop = run.stop or _own_failure(run)
    if stop is None:
        fields["exit_code"], fields["outcome"] = 0, "collect" if run.folder else "done"
        return fields
    fields |= stop._asdict()
    if stop.outcome == "failed":
        fields["retries"] = grant.spec.get("retries", 0)
        fields["stderr"] = run.stderr_tail.decode(errors="replace").strip() or None
        fields["exit_code"] = 128 - run.status if run.status and run.status < 0 else run.status
    elif stop.outcome == "walltime":
        fields |= _after_walltime(run, longest or math.inf, own_offer)
    return fields


def without_output(fields: dict[str, Any]) -> dict[str, Any]:
    """In place of a result whose output could not be stored."""
    kept = {name: fields[name] for name in ("id", "ticket", "started", "ended", "log_from")}
    return kept | {"outcome": "preempted", "reason": "its agent could not write its output"}


def longest_offer(run: Run, sites: Collection[Site]) -> float:
    names = eligible(run.shape, sites)
    return max((site.longest_job for site in sites if site.name in names), default=math.inf)


def _own_failure(run: Run) -> Stop | None:
    if "call" in run.grant.spec and run.status is not None and run.status >= 0:
        if not run.value:
            return Stop("failed", f"its Python interpreter exited with code {run.status}")
        return Stop("failed", "it raised an exception") if run.status else None
    if not run.status:
        return None
    if run.status > 0:
        return Stop("failed", f"it exited with code {run.status}")
    return Stop("failed", f"it was ended by signal {-run.status} ({signal.strsignal(-run.status)})")


def _after_walltime(run: Run, longest: float, own_offer: float) -> dict[str, str]:
    ran, stated = run.ended - run.started, run.shape.time
    if run.grant.cut_before and min(stated, run.time_given) >= longest - 0.001:
        reason = (
            f"it did not end in {format_duration(longest)}, the most that a block offers; "
            "raise max_block_time, or give it a checkpoint"
        )
        return {"outcome": "too_long", "reason": reason}
    # Where users start the agents, no longest block is known, so one like this is tried before a longer one.
    limits = [longest, own_offer] if longest == math.inf and stated < own_offer - 0.001 else [longest]
    needed = math.floor(time_class(min(max(2 * ran, stated), *limits), limits) * 1000) / 1000
    reason = f"its block reached its walltime after the job had run {format_duration(ran)}"
    return {
        "reason": f"{reason}; it now asks for {format_duration(needed)}",
        "shape": str(run.shape._replace(time=needed)),
    }
