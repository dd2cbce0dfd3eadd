"""The shim of scancel."""

import signal
from collections.abc import Iterator, Sequence

from ...batch_scripts.directives.request import FIRST_ID, read_signal
from ...batch_scripts.steps.commands import SCANCEL, reach_of
from .backend import Backend
from .errors import Refusal, supported, unsupported
from .selection import read_ids, read_states, select

_FILTERS = "account jobname me name nodelist partition qos state user"


def scancel(arguments: Sequence[str], backend: Backend) -> Iterator[str]:
    options, others = SCANCEL.parse(arguments, mixed=True)
    given = supported(options, f"{_FILTERS} batch clusters ctld full hurry quiet signal verbose")
    given |= {"name": given["jobname"]} if "jobname" in given else {}
    number, ids = read_signal(given.get("signal", "KILL")), read_ids(others)
    if not ids and not given.keys() & set(_FILTERS.split()):
        raise Refusal("No job identification provided")
    for one in ids:
        if one.step and not (one.step.isdecimal() or one.step == "batch"):
            raise unsupported(f"the step {one.number}.{one.step}")
        if one.number < FIRST_ID:
            raise Refusal(f"Invalid job id {one.number}: it is not pilotq's; cancel it with the real scancel")
    states = read_states(given.get("state", "PD,R"))
    for step in dict.fromkeys([one.step or "" for one in ids] or [""]):
        named = [one for one in ids if (one.step or "") == step]
        jobs = [job.source for job in select(backend, named, given) if job.state in states and not job.is_over]
        if number == signal.SIGKILL and not step:
            backend.cancel(jobs)
        else:
            reach = reach_of({option.name: option.value for option in options}, step)
            backend.signal(jobs, number, reach, int(step) if step.isdecimal() else None)
    return iter(())
