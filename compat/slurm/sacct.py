"""The shim of sacct."""

import datetime
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ...batch_scripts.directives.getopt import Options
from ...config.login import user_name
from .backend import Backend
from .errors import Refusal, supported, unsupported
from .job import CLUSTER, Job, State, clock, date, size, with_pending_joined
from .selection import JobId, naming, read_ids, read_states, select

_OPTIONS = Options("""
    accounts/A= allclusters/L allocations/X allusers/a array associations/x= batch-script/B brief/b clusters/M=
    completion/c constraints/C= delimiter= duplicates/D endtime/E= env-vars federation fields= file/f= flags/F=
    format/o= gid/g= group= helpformat/e jobs/j= json? local long/l name= ncpus/I= nnodes/i= noconvert nodelist/N=
    noheader/n parsable/p parsable2/P partition/r= qos/q= reason/R= starttime/S= state/s= timelimit-max/K=
    timelimit-min/k= truncate/T uid= units= user/u= verbose/v wckeys/W= whole-hetjob? yaml?
""")
_SUPPORTED = """
    accounts allclusters allocations allusers array brief clusters delimiter endtime federation fields format helpformat
    jobs local name noconvert nodelist noheader parsable parsable2 partition qos starttime state uid units user
"""
_ALIASES = {"accounts": "account", "uid": "user"}
_DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


class _Row(NamedTuple):
    job: Job
    is_step: bool  # A job that has started has a second row, for its script.
    unit: str

    def of_job(self, value: object) -> object:
        return "" if self.is_step else value

    def of_step(self, value: object) -> object:
        return value if self.is_step else ""

    def label(self, name: str, default: str = "") -> str:
        return self.job.entry.labels.get(name, default)


def _state(row: _Row) -> str:
    job = row.job
    if row.is_step and (job.state is State.TIMEOUT or (job.state is State.FAILED and job.exit[1])):
        return State.CANCELLED.name
    by_user = job.state is State.CANCELLED and job.reason == "None" and not row.is_step
    return f"CANCELLED by {os.getuid()}" if by_user else job.state.name


def _cpu_time(row: _Row) -> str:
    seconds = row.job.number("cpu_time") or 0
    return f"{int(seconds // 60):02}:{seconds % 60:06.3f}" if 0 < seconds < 3600 else clock(seconds)


def _peak(row: _Row) -> object:
    peak = row.job.number("max_rss")
    return row.of_step(size(int(peak), row.unit or "K") if peak else "")


def _resources(row: _Row) -> str:
    billing = {} if row.is_step else {"billing": row.job.cpus}
    return ",".join(f"{name}={amount}" for name, amount in (billing | row.job.resources).items())


def _exit(row: _Row) -> str:
    return "0:15" if row.is_step and row.job.state in (State.CANCELLED, State.TIMEOUT) else row.job.exit_text


# A negative width aligns to the left. An abbreviation stands for the first field that starts with it.
_FIELDS: dict[str, tuple[int, Callable[[_Row], object]]] = {
    "Account": (10, lambda row: row.label("account")),
    "AllocCPUS": (10, lambda row: row.job.cpus if row.job.started else 0),
    "AllocNodes": (10, lambda row: row.job.nodes if row.job.started else 0),
    "AllocTRES": (10, lambda row: _resources(row) if row.job.started else ""),
    "Cluster": (10, lambda _: CLUSTER),
    "Comment": (14, lambda row: row.of_job(row.label("comment"))),
    "CPUTime": (10, lambda row: clock(row.job.elapsed * row.job.cpus)),
    "CPUTimeRAW": (10, lambda row: row.job.elapsed * row.job.cpus),
    "DerivedExitCode": (15, lambda row: row.of_job("0:0")),
    "Elapsed": (10, lambda row: clock(row.job.elapsed)),
    "ElapsedRaw": (10, lambda row: row.job.elapsed),
    "End": (19, lambda row: date(row.job.ended, "Unknown")),
    "ExitCode": (8, _exit),
    "GID": (6, lambda row: row.of_job(os.getgid())),
    "JobID": (-12, lambda row: row.job.id + ".batch" * row.is_step),
    "JobIDRaw": (-12, lambda row: str(row.job.raw_id) + ".batch" * row.is_step),
    "JobName": (10, lambda row: "batch" if row.is_step else row.job.entry.name),
    "MaxRSS": (10, _peak),
    "MaxVMSize": (10, lambda _: ""),
    "NCPUS": (10, lambda row: row.job.cpus),
    "NNodes": (8, lambda row: row.job.nodes),
    "NodeList": (15, lambda row: row.job.hosts or "None assigned"),
    "NTasks": (8, lambda row: row.of_step(1)),
    "Partition": (10, lambda row: row.of_job(row.job.partition)),
    "QOS": (10, lambda row: row.of_job(row.label("qos", "normal"))),
    "Reason": (22, lambda row: row.of_job("None" if row.job.started else row.job.reason)),
    "ReqCPUS": (8, lambda row: row.job.cpus),
    "ReqMem": (10, lambda row: row.of_job(size(row.job.memory * row.job.nodes, row.unit))),
    "ReqNodes": (8, lambda row: row.job.nodes),
    "ReqTRES": (10, lambda row: row.of_job(_resources(row))),
    "Start": (19, lambda row: date(row.job.started, "None" if row.job.is_over else "Unknown")),
    "State": (10, _state),
    "StdErr": (20, lambda row: row.of_job(row.job.path("stderr"))),
    "StdOut": (20, lambda row: row.of_job(row.job.path("stdout"))),
    "Submit": (19, lambda row: date(row.job.entry.submitted, "")),
    "Timelimit": (10, lambda row: row.of_job(clock(row.job.time_limit))),
    "TimelimitRaw": (10, lambda row: row.of_job(row.job.time_limit // 60 if row.job.time_limit else "UNLIMITED")),
    "TotalCPU": (10, _cpu_time),
    "UID": (6, lambda row: row.of_job(os.getuid())),
    "User": (9, lambda row: row.of_job(user_name())),
    "WorkDir": (20, lambda row: row.of_job(row.job.entry.folder)),
}


def sacct(arguments: Sequence[str], backend: Backend) -> Iterator[str]:
    options, others = _OPTIONS.parse(arguments, mixed=True)
    if others:
        raise Refusal(f"Unknown arguments: {others[0][:40]}")
    given = {_ALIASES.get(name, name): value for name, value in supported(options, _SUPPORTED).items()}
    if "helpformat" in given:
        yield from _FIELDS
        return
    # These options add up when they are repeated.
    lists = {name: [one.value for one in options if one.name[2:] == name] for name in given}
    given |= {name: ",".join(lists[name]) for name in ("name", "state", "partition") if name in given}
    names = ["JobID,State,ExitCode"] * ("brief" in given) + lists.get("format", []) + lists.get("fields", [])
    columns = [
        _column(name) for name in ",".join(names or [os.environ.get("SACCT_FORMAT", _DEFAULT)]).split(",") if name
    ]
    if (unit := given.get("units", "").upper()[:1]) not in "KMGTP":
        raise Refusal("Invalid unit type. Possible options are 'KMGTP'")
    rows = _rows(backend, read_ids(lists.get("jobs", [])), given, unit)
    table = ([str(_FIELDS[name][1](row)) for name, _ in columns] for row in rows)
    titles, widths = [name for name, _ in columns], [width for _, width in columns]
    if "parsable" in given or "parsable2" in given:
        delimiter = given.get("delimiter", "|")
        for cells in [*[titles] * ("noheader" not in given), *table]:
            yield delimiter.join(cells) + ("" if "parsable2" in given else delimiter)
        return
    if "noheader" not in given:
        yield _aligned([title[: abs(width)] for title, width in columns], widths)
        yield _aligned(["-" * abs(width) for width in widths], widths)
    yield from (_aligned(cells, widths) for cells in table)


def _rows(backend: Backend, ids: list[JobId], given: dict[str, str], unit: str) -> Iterator[_Row]:
    states = read_states(given.get("state", "all"))
    default = "1970-01-02" if ids else "now" if "state" in given else "midnight"
    since, until = read_date(given.get("starttime", default)), read_date(given.get("endtime", "now+1hours"))
    jobs = [job for job in select(backend, ids, given) if job.state in states]
    # A date is given in whole seconds, and stands for all of that second.
    jobs = [job for job in jobs if job.entry.submitted < until + 1 and (job.ended or job.now) >= since]
    steps = {one.number: [other for other in ids if other.number == one.number] for one in ids if one.step}
    for job in jobs if "array" in given else with_pending_joined(jobs):
        wanted = {one.step for one in naming(job, steps)} or {None}
        if None in wanted:
            yield _Row(job, False, unit)
        if job.started and "allocations" not in given and wanted & {None, "batch"}:
            yield _Row(job, True, unit)


def _column(text: str) -> tuple[str, int]:
    typed, _, width = text.strip().partition("%")
    if not (name := next((name for name in _FIELDS if name.lower().startswith(typed.lower())), None)):
        raise unsupported(f'Invalid field requested: "{typed[:40]}"', "--helpformat lists its fields")
    return name, int(width) if re.fullmatch(r"-?[1-9]\d{0,3}", width, re.ASCII) else _FIELDS[name][0]


def _aligned(cells: Sequence[str], widths: Sequence[int]) -> str:
    def fit(cell: str, width: int) -> str:
        cut = cell if len(cell) <= abs(width) else cell[: abs(width) - 1] + "+"
        return cut.ljust(-width) if width < 0 else cut.rjust(width)

    return "".join(f"{fit(cell, width)} " for cell, width in zip(cells, widths, strict=True))


def read_date(text: str) -> float:
    if relative := re.fullmatch(r"now(?:([+-]\d{1,9})(?:(s)econd|(m)inute|(h)our|(d)ay|(w)eek)?s?)?", text.lower()):
        return time.time() + int(relative[1] or 0) * _UNITS[next(filter(None, relative.groups()[1:]), "s")]
    today = datetime.date.today()
    text = {"today": "00:00", "midnight": "00:00", "noon": "12:00"}.get(text.lower(), text)
    if short := re.fullmatch(r"(\d\d)[/.]?(\d\d)(?:[/.]?(\d\d))?(?:-(\d\d:.*))?", text):
        text = f"{f'20{short[3]}' if short[3] else today.year}-{short[1]}-{short[2]}T{short[4] or '00:00'}"
    try:
        return datetime.datetime.fromisoformat(f"{today}T{text}" if text[2:3] == ":" else text).timestamp()
    except (ValueError, OverflowError):
        raise Refusal(f"Invalid time specification {text[:40]!r}; write it like 2030-01-31T12:00") from None
