"""The shim of squeue."""

import os
import re
import time
from collections.abc import Iterator, Sequence

from ...batch_scripts.directives.getopt import Options
from ...config.login import user_name
from .backend import Backend
from .columns import Fields, lines
from .errors import Refusal, no_such_job, supported
from .job import CLUSTER, Job, State, clock, date, size, with_pending_joined
from .selection import read_ids, read_states, select

_OPTIONS = Options("""
    account/A= all/a array/r array-unique clusters/M= federation format/o= Format/O= hide iterate/i= jobs/j? json?
    licenses/L= local long/l me name/n= noconvert nodelist/w= noheader/h only-job-state partition/p= priority/P qos/q=
    reservation/R= sibling sort/S= start states/t= steps/s? user/u= users= verbose/v yaml?
""")
_SUPPORTED = """
    account all array clusters federation format Format hide jobs local long me name noconvert nodelist noheader
    only-job-state partition qos sibling sort states user users
"""
_DEFAULT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
_WITH_REASON = (State.PENDING, State.FAILED, State.TIMEOUT, State.OUT_OF_MEMORY)


def _time_left(job: Job) -> str:
    return clock(job.time_limit and max(job.time_limit - job.elapsed, 0), short=True)


_FIELDS = Fields[Job](
    {
        "jobarrayid i": ("JOBID", lambda job: job.id),
        "jobid A": ("JOBID", lambda job: job.raw_id),
        "arrayjobid F": ("ARRAY_JOB_ID", lambda job: job.identity.script_id),
        "arraytaskid K": ("ARRAY_TASK_ID", lambda job: job.task or "N/A"),
        "name j": ("NAME", lambda job: job.entry.name),
        "statecompact t": ("ST", lambda job: job.state.value),
        "state T": ("STATE", lambda job: job.state.name),
        "reason r": ("REASON", lambda job: job.reason),
        "reasonlist R": ("NODELIST(REASON)", lambda job: f"({job.reason})" if job.state in _WITH_REASON else job.hosts),
        "exit_code": ("EXIT_CODE", lambda job: job.exit_text),
        "timeused M": ("TIME", lambda job: clock(job.elapsed, short=True)),
        "timelimit l": ("TIME_LIMIT", lambda job: clock(job.time_limit, short=True)),
        "timeleft L": ("TIME_LEFT", _time_left),
        "submittime V": ("SUBMIT_TIME", lambda job: date(job.entry.submitted, "N/A")),
        "starttime S": ("START_TIME", lambda job: date(job.started, "N/A")),
        "endtime e": ("END_TIME", lambda job: date(job.expected_end, "N/A")),
        "numnodes D": ("NODES", lambda job: job.nodes),
        "numcpus C": ("CPUS", lambda job: job.cpus),
        "numtasks": ("TASKS", lambda job: job.tasks),
        "mincpus c": ("MIN_CPUS", lambda job: job.cpus // job.nodes),
        "minmemory m": ("MIN_MEMORY", lambda job: size(job.memory)),
        "tres-per-node b": ("TRES_PER_NODE", lambda job: f"gres/gpu:{job.gpus}" if job.gpus else "N/A"),
        "nodelist N": ("NODELIST", lambda job: job.hosts),
        "batchhost B": ("EXEC_HOST", lambda job: job.hosts.partition(",")[0] or "n/a"),
        "partition P": ("PARTITION", lambda job: job.partition),
        "account a": ("ACCOUNT", lambda job: job.entry.labels.get("account", "(null)")),
        "qos q": ("QOS", lambda job: job.entry.labels.get("qos", "normal")),
        "comment k": ("COMMENT", lambda job: job.entry.labels.get("comment", "(null)")),
        "username u": ("USER", lambda _: user_name()),
        "userid U": ("UID", lambda _: os.getuid()),
        "groupid G": ("GROUP_ID", lambda _: os.getgid()),
        "cluster": ("CLUSTER", lambda _: CLUSTER),
        "prioritylong Q": ("PRIORITY", lambda _: 1),
        "nice y": ("NICE", lambda _: 0),
        "restartcnt": ("RESTART_COUNT", lambda job: int(job.number("requeues") or 0)),
        "workdir Z": ("WORK_DIR", lambda job: job.entry.folder),
        "command o": ("COMMAND", lambda job: job.entry.command or "(null)"),
        "stdin": ("STDIN", lambda job: job.path("stdin")),
        "stdout": ("STDOUT", lambda job: job.path("stdout")),
        "stderr": ("STDERR", lambda job: job.path("stderr")),
    }
)


def squeue(arguments: Sequence[str], backend: Backend) -> Iterator[str]:
    options, others = _OPTIONS.parse(arguments, mixed=True)
    given = supported(options, _SUPPORTED)
    given |= {"user": given["users"]} if "users" in given else {}
    if len(others) > int("jobs" in given):
        raise Refusal(f"Unrecognized option: {others[-1][:40]}")
    ids = read_ids([given.get("jobs", ""), *others])
    states = read_states(given.get("states") or os.environ.get("SQUEUE_STATES") or "PD,R")
    if not {"format", "Format", "long"} & given.keys():
        names = {"format": "SQUEUE_FORMAT", "Format": "SQUEUE_FORMAT2"}
        given |= {key: os.environ[name] for key, name in names.items() if name in os.environ}
    if "Format" in given and "format" not in given:
        columns = _FIELDS.long_format(given["Format"])
    else:
        columns = _FIELDS.short_format(given.get("format", _LONG if "long" in given else _DEFAULT))
    if len(ids) == 1 and all(job.is_purged for job in select(backend, [ids[0]._replace(indexes=None)], {})):
        raise no_such_job()
    jobs = [job for job in select(backend, ids, given) if job.state in states and not job.is_purged]
    jobs = jobs if "array" in given else list(with_pending_joined(jobs))
    for key in reversed(given.get("sort", "P,t").split(",")):
        _sort(jobs, key)
    if "long" in given and "noheader" not in given:
        yield time.ctime()
    yield from lines(columns, jobs, header="noheader" not in given)


def _sort(jobs: list[Job], key: str) -> None:
    letter = key.lstrip("+-")
    value = _FIELDS.get({"p": "Q"}.get(letter, letter), letter).value

    def natural(job: Job) -> list[str]:
        """Numbers are padded, so that they sort by their size. So are clocks, by their number of parts."""
        parts = re.split(r"(\d+)", str(value(job)))
        return [
            str(len(parts)) if letter in "MlL" else "",
            *(one.zfill(12) if one.isdecimal() else one for one in parts),
        ]

    jobs.sort(key=natural, reverse=key.startswith("-"))
