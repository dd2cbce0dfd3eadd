"""The shim of scancel."""

from collections.abc import Iterator, Sequence

from ...batch_scripts.directives.getopt import Options
from ...batch_scripts.directives.request import FIRST_ID
from .backend import Backend
from .errors import Refusal, supported, unsupported
from .selection import read_ids, read_states, select

_OPTIONS = Options("""
    account/A= batch/b clusters/M= cron/c ctld full/f hurry/H interactive/i jobname= me name/n= nodelist/w= partition/p=
    qos/q= quiet/Q reservation/R= sibling= signal/s= state/t= user/u= verbose/v wckey=
""")
_FILTERS = "account jobname me name nodelist partition qos state user"


def scancel(arguments: Sequence[str], backend: Backend) -> Iterator[str]:
    options, others = _OPTIONS.parse(arguments, mixed=True)
    given = supported(options, f"{_FILTERS} batch clusters ctld full hurry quiet signal verbose")
    given |= {"name": given["jobname"]} if "jobname" in given else {}
    if given.get("signal", "KILL").upper().removeprefix("SIG") not in ("KILL", "9"):
        raise unsupported(f"--signal={given['signal'][:20]}", "it can only cancel a job")
    ids = read_ids(others)
    if not ids and not given.keys() & set(_FILTERS.split()):
        raise Refusal("No job identification provided")
    for one in ids:
        if one.step:
            raise unsupported(f"cancelling the step {one.number}.{one.step}", "cancel its job")
        if one.number < FIRST_ID:
            raise Refusal(f"Invalid job id {one.number}: it is not pilotq's; cancel it with the real scancel")
    states = read_states(given.get("state", "PD,R"))
    backend.cancel([job.source for job in select(backend, ids, given) if job.state in states and not job.is_over])
    return iter(())
