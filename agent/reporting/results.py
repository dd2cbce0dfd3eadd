"""Works out what to tell the ledger of a run that is over. Nothing here does any I/O."""

import json
import math
import signal
from collections.abc import Collection
from typing import Any

from ...config.jobs.fit import eligible, memory_class, time_class
from ...config.site import Site
from ...model.reasons import Why
from ...model.states import RunOutcome
from ..run import Run, Stop, failure

# A future whose process has died raises an exception of these classes.
_OF_A_DEAD_CALL = ("BrokenProcessPool", "BrokenExecutor", "PilotqError", "RuntimeError", "Exception", "BaseException")


def result(run: Run, longest: float | None = None, own_offer: float = math.inf) -> dict[str, Any]:
    """`longest` is the most time that any site can give this job, and `own_offer` what this block gave when new."""
    grant = run.grant
    fields: dict[str, Any] = {"id": grant.id, "ticket": grant.ticket, "started": run.started, "ended": run.ended}
    fields["log_from"] = run.log_from
    if run.log_last is not None:
        fields["log_last"] = run.log_last
    if run.max_rss:
        fields["max_rss"] = run.max_rss
    if run.cpu_time is not None:
        fields["cpu_time"] = f"{run.cpu_time:.3f}"
    if run.value:
        fields["value"] = run.value
    stop = run.stop or _own_failure(run)
    is_call = "call" in grant.spec
    if run.result and not is_call and (not stop or stop.outcome is RunOutcome.FAILED):
        fields["result"] = run.result
    elif progress := run.result or run.progress:
        fields["progress"] = progress
    if is_call and run.output_bytes:
        fields["printed"] = 1
    if stop is None:
        fields["exit_code"], fields["outcome"] = 0, RunOutcome.STAGE_OUT if run.folder else RunOutcome.DONE
        return fields
    if stop.outcome is RunOutcome.WALLTIME:
        stop, fields["shape"] = _after_walltime(run, longest or math.inf, own_offer)
    fields["outcome"], fields["reason"] = stop.outcome, stop.reason.to_wire()
    if stop.outcome is RunOutcome.FAILED:
        fields["stderr"] = run.stderr_tail.decode(errors="replace").strip() or None
        fields["exit_code"] = 128 - run.status if run.status and run.status < 0 else run.status
        fields["retries"] = grant.spec.get("retries", 0) if _is_worth_retrying(run, fields["exit_code"]) else 0
    return fields


def _is_worth_retrying(run: Run, exit_code: int | None) -> bool:
    if not (wanted := run.grant.spec.get("retry_on")) or exit_code in wanted or run.is_retried_exception:
        return True
    has_died = "call" in run.grant.spec and not run.value
    return has_died and any(str(one).rpartition(".")[2] in _OF_A_DEAD_CALL for one in wanted)


def with_more_memory(run: Run, fields: dict[str, Any], sites: Collection[Site], node_memory: int) -> dict[str, Any]:
    """Turns a failure for lack of memory into a requeue, if the job has `grow_memory` and a node has more."""
    spec = run.grant.spec
    # A kernel or a batch system ends a job that is out of memory with KILL.
    ran_out = (
        run.stop.reason.code is Why.OVER_MEMORY if run.stop else run.status in (-signal.SIGKILL, 128 + signal.SIGKILL)
    )
    names = eligible(run.shape, sites)
    largest = max((site.memory_per_node or node_memory for site in sites if site.name in names), default=node_memory)
    memory = min(math.ceil(spec["memory"] * spec["grow_memory"]), largest)
    if not ran_out or memory <= spec["memory"]:
        return fields
    kept = {name: value for name, value in fields.items() if name not in ("exit_code", "stderr", "retries")}
    resources = run.shape.resources._replace(memory=memory_class(memory, [largest]))
    return kept | {
        "outcome": RunOutcome.OUT_OF_MEMORY,
        "reason": Why.MORE_MEMORY(had=spec["memory"], memory=memory).to_wire(),
        "shape": str(run.shape._replace(resources=resources)),
        "override": json.dumps(json.loads(run.grant.override) | {"memory": memory}),
    }


def without_output(fields: dict[str, Any]) -> dict[str, Any]:
    """Returns what to report in place of a result whose output could not be stored."""
    kept = {name: fields[name] for name in ("id", "ticket", "started", "ended", "log_from")}
    return kept | {"outcome": RunOutcome.PREEMPTED, "reason": Why.OUTPUT_LOST().to_wire()}


def longest_offer(run: Run, sites: Collection[Site]) -> float:
    names = eligible(run.shape, sites)
    return max((site.longest_job for site in sites if site.name in names), default=math.inf)


def _own_failure(run: Run) -> Stop | None:
    if "call" in run.grant.spec and run.status is not None and run.status >= 0:
        if not run.value:
            return failure(Why.INTERPRETER_EXITED(status=run.status))
        return failure(Why.RAISED(error=run.exception)) if run.status else None
    if not run.status:
        return None
    if run.status > 0:
        return failure(Why.EXITED(status=run.status))
    return failure(Why.SIGNALLED(number=-run.status, name=signal.strsignal(-run.status)))


def time_after_cut(ran: float, stated: float, longest: float, own_offer: float = math.inf) -> float:
    """Returns the time that a job needs after a block's end has cut it short. It must not be cut again if it fits."""
    needed = longest
    if longest == math.inf:
        # Where users start the agents, no longest block is known, so one like this is tried before a longer one.
        limits = [longest, own_offer] if stated < own_offer - 0.001 else [longest]
        needed = time_class(min(max(2 * ran, stated), *limits), limits)
    return math.floor(needed * 1000) / 1000


def _after_walltime(run: Run, longest: float, own_offer: float) -> tuple[Stop, str | None]:
    """Returns what becomes of the job, and the shape that it goes back with."""
    ran, stated = run.ended - run.started, run.shape.time
    if run.grant.cut_before and min(stated, run.time_given) >= longest - 0.001:
        return Stop(RunOutcome.TOO_LONG, Why.TOO_LONG(longest=longest)), None
    needed = time_after_cut(ran, stated, longest, own_offer)
    stop = Stop(RunOutcome.WALLTIME, Why.CUT_BY_WALLTIME(ran=ran, time=needed))
    return stop, str(run.shape._replace(time=needed))
