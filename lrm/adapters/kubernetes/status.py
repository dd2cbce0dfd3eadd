"""Works out a block's status from its Job, its pods and their warnings."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...adapter import Listed
from ...model import BlockStatus
from .manifest import BLOCK_LABEL

Record = Mapping[str, Any]

_PHASES = ("Pending", "Running", "Succeeded", "Failed")
# A pod that waits for one of these reasons needs other settings. A first ErrImagePull may still pass.
_STUCK = re.compile("ImagePullBackOff|ErrImageNeverPull|InvalidImageName|CreateContainer(Config)?Error")
# A quota may have room later, and a new namespace soon has its service account and the quota's figures.
_PASSING = re.compile("exceeded quota|status unknown for quota|serviceaccount .default. not found")


def blocks_in(records: Sequence[Record]) -> list[Listed]:
    """Raises KeyError, TypeError or AttributeError if a record is damaged."""
    pods, warnings = defaultdict(list), {}
    for record in records:
        if record["kind"] == "Pod":
            pods[record["metadata"]["labels"][BLOCK_LABEL]].append(record)
    for event in sorted((one for one in records if one["kind"] == "Event"), key=_time):
        warnings[event["involvedObject"].get("uid")] = f"{event.get('reason')}: {event.get('message', '')}"
    jobs = {record["metadata"]["name"]: record for record in records if record["kind"] == "Job"}
    # The pods of a deleted Job may still be handing their jobs back.
    return [Listed(str(name), _status(str(name), jobs.get(name), pods[name], warnings)) for name in {*jobs, *pods}]


def _status(name: str, job: Record | None, pods: Sequence[Record], warnings: Mapping[str, str]) -> BlockStatus:
    phases = [pod["status"]["phase"] for pod in pods]
    if "Running" in phases:
        return BlockStatus(name, "running")
    for phase in phases:
        if phase not in _PHASES:
            return BlockStatus(name, "unknown", f"phase {phase}")
    if job is None or "deletionTimestamp" in job["metadata"]:
        return BlockStatus(name, "queued" if "Pending" in phases else "ended", "cancelled: its Job was deleted")
    if end := _condition(job, "Failed") or _condition(job, "Complete"):
        causes = dict.fromkeys(cause for pod in pods for cause in _causes_of_end(pod))
        return BlockStatus(name, "ended", "; ".join(causes) or _cause_without_pods(end))
    if suspended := _condition(job, "Suspended"):
        return BlockStatus(name, "queued", _words(suspended))
    if not pods:
        warning = warnings.get(job["metadata"]["uid"], "")
        is_refused = warning.startswith("FailedCreate") and "forbidden" in warning and not _PASSING.search(warning)
        return BlockStatus(name, "stuck" if is_refused else "queued", _without_pod_name(warning))
    waits = dict.fromkeys(_wait(pod, warnings) for pod in pods if pod["status"]["phase"] == "Pending")
    words = "; ".join(filter(None, waits))
    return BlockStatus(name, "stuck" if _STUCK.search(words) else "queued", words)


def _wait(pod: Record, warnings: Mapping[str, str]) -> str:
    if unplaced := _condition(pod, "PodScheduled", "False"):
        # The rest says for each node why a preemption would not help.
        return re.split(r" (?:no new claims to deallocate, )?preemption: ", _words(unplaced))[0]
    for waiting in _container_states(pod, "waiting"):
        if waiting.get("reason") != "ContainerCreating":
            return _words(waiting)
    warning = warnings.get(pod["metadata"]["uid"], "")
    return "" if warning.startswith("FailedScheduling") else warning


def _causes_of_end(pod: Record) -> Iterator[str]:
    if disrupted := _condition(pod, "DisruptionTarget"):
        yield f"its pod was evicted ({_words(disrupted)})"
    elif pod["status"].get("reason"):
        yield _words(pod["status"])
    elif "deletionTimestamp" in pod["metadata"]:
        yield "its pod was deleted"
    else:
        for ended in _container_states(pod, "terminated"):
            yield f"{_words(ended)} (exit status {ended.get('exitCode')})"


def _cause_without_pods(end: Record) -> str:
    if "DisruptionTarget" in end.get("message", ""):
        return "its pod was evicted"
    if end["type"] == "Complete":
        return "Completed"
    return "its pod was deleted" if end.get("reason") == "BackoffLimitExceeded" else "its pods were deleted or evicted"


def _condition(record: Record, kind: str, status: str = "True") -> Record | None:
    conditions = record.get("status", {}).get("conditions", ())
    return next((one for one in conditions if (one["type"], one["status"]) == (kind, status)), None)


def _container_states(pod: Record, kind: str) -> list[Record]:
    return [one["state"][kind] for one in pod["status"].get("containerStatuses", ()) if kind in one.get("state", {})]


def _words(record: Record) -> str:
    return ": ".join(str(record[key]).strip() for key in ("reason", "message") if record.get(key))


def _without_pod_name(warning: str) -> str:
    """Each try has another name, and the same reason should read the same for all blocks."""
    return re.sub(r'Error creating: pods "[^"]*" is ', "", warning.replace("(combined from similar events): ", ""))


def _time(event: Record) -> str:
    return str(event.get("lastTimestamp") or event.get("eventTime") or "")
