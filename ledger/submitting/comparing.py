"""Decides what becomes of a job that is submitted again. It does no I/O."""

import json
import re
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from ...config.jobs.fields import RESOURCES
from ...model.states import JobState

_WITHOUT_BEARING = frozenset((*RESOURCES, "tasks", "checkpoint"))
_DIRECTIVES = re.compile(r"(?m)^(?:#(?:SBATCH|BSUB|\$)|[ \t]*#PBS)[ \t].*\n")


class OnChange(Enum):
    """What a submission does about the jobs that it finds changed or stale."""

    REFUSE = auto()
    UPDATE = auto()
    KEEP_STALE = auto()
    CATCH_UP = auto()  # It runs stale jobs again, but replaces none. No user is there to be asked.

    @property
    def reruns(self) -> bool:
        return self in (OnChange.UPDATE, OnChange.CATCH_UP)


class Verdict(Enum):
    KEEP = auto()
    REFRESH = auto()  # It takes the new values, and its result stays.
    RERUN = auto()  # It takes the new values, and runs again.
    REPLACE = auto()  # Its parents may be others too.
    REFUSE = auto()


class Differences(NamedTuple):
    of_result: list[str]
    of_resources: list[str]


def differences(before: str, spec: str, override: str | None) -> Differences:
    """Returns the fields that have neither their submitted value, nor one that `retry` or `change` has given them.

    It ignores `params`, so a sweep's unused columns, such as notes, may change.
    """
    old, new = _comparable(json.loads(before)), _comparable(json.loads(spec))
    keys, changed = (old | new).keys() - {"params"}, old | json.loads(override or "{}")
    if "env" in changed:  # The result was made with the variables that `retry` gave it.
        old, keys = old | {"env": changed["env"]}, keys | {"env"}
    found = sorted(key.removesuffix("_digest") for key in keys if new.get(key) not in (old.get(key), changed.get(key)))
    is_resource = (_WITHOUT_BEARING | {"directive"}).__contains__
    return Differences([key for key in found if not is_resource(key)], list(filter(is_resource, found)))


def _comparable(spec: dict[str, Any]) -> dict[str, Any]:
    """Whatever a directive changes, other than resources, shows in another field. So do most of its variables."""
    if not (script := spec.get("script")):
        return spec
    array = {name: value for name, value in script["variables"].items() if re.search("TASK_(COUNT|MAX|MIN)", name)}
    essence = {key: script.get(key) for key in ("lrm", "shell", "append")} | {
        "text": _DIRECTIVES.sub("", script["text"]),
        "variables": array,
    }
    return spec | {"script": essence, "directive": _DIRECTIVES.findall(script["text"])}


def verdict(on_change: OnChange, state: JobState, found: Differences, *, is_stale: bool) -> Verdict:
    has_changed, has_result = any(found), state in (JobState.DONE, JobState.RUNNING)
    if on_change is OnChange.KEEP_STALE and (has_result or not has_changed):
        return Verdict.KEEP
    if on_change in (OnChange.REFUSE, OnChange.CATCH_UP):
        if has_changed or (is_stale and has_result and on_change is OnChange.REFUSE):
            return Verdict.REFUSE
        return Verdict.RERUN if is_stale and on_change is OnChange.CATCH_UP else Verdict.KEEP
    if found.of_result:
        return Verdict.REPLACE
    if is_stale or (has_changed and state in (JobState.FAILED, JobState.CANCELLED)):
        return Verdict.RERUN
    return Verdict.REFRESH


def override_left(override: str | None, found: Differences) -> Mapping[str, Any]:
    """What `retry` or `change` has set stays, unless the submission gives that field a new value."""
    return {key: value for key, value in json.loads(override or "{}").items() if key not in found.of_resources}
