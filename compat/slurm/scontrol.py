"""The shim of scontrol."""

import os
import re
from collections.abc import Iterator, Sequence

from ...batch_scripts.directives.getopt import Options
from ...config import limits
from ...config.login import user_name
from ...ledger.submitting.submission import Edit
from ...lrm.allocation.hostlist import expand
from .backend import Backend
from .errors import Refusal, no_such_job, supported, unsupported
from .job import CLUSTER, MIN_JOB_AGE, Job, State, clock, date, size, with_pending_joined
from .selection import read_ids, select
from .sinfo import Partition, partitions

_OPTIONS = Options("""
    all/a clusters/M= details/d federation future/F hide json? local oneliner/o quiet/Q sibling uid/u= verbose/v yaml?
""")
_EDITS = {
    "hold": [Edit.HOLD],
    "uhold": [Edit.HOLD],
    "release": [Edit.RELEASE],
    "requeue": [Edit.RESTART],
    "requeuehold": [Edit.HOLD, Edit.RESTART],
}
_CONFIG = {
    "AccountingStorageType": "accounting_storage/slurmdbd",  # This tells a tool that sacct works.
    "ClusterName": CLUSTER,
    "MaxArraySize": limits.BATCH_JOBS,
    "MinJobAge": f"{MIN_JOB_AGE} sec",
}


def scontrol(arguments: Sequence[str], backend: Backend) -> Iterator[str]:
    options, words = _OPTIONS.parse(arguments, mixed=True)
    given = supported(options, "all clusters details federation hide local oneliner quiet sibling")
    if [word.lower() for word in words] == ["ping"]:
        yield f"Slurmctld(primary) at {os.uname().nodename} is UP"
        return
    if len(words) > 1 and words[0].lower() in _EDITS:
        _edit(backend, words[0].lower(), words[1:])
        return
    if len(words) < 2 or words[0].lower() != "show":
        raise unsupported(f"`{' '.join(['scontrol', *words[:1]])}`", f"it has show, ping, {', '.join(_EDITS)}")
    entity, _, joined = words[1].partition("=")
    names = [joined, *words[2:]] if joined else words[2:]
    match entity.lower():
        case "job" | "jobs" | "jobid":
            yield from _records(map(_job, _jobs(backend, names)), "oneliner" in given, "No jobs in the system")
        case "partition" | "partitions":
            found = [one for one in partitions(backend) if not names or one.name in names]
            if not found:
                raise Refusal(f"Partition {names[0][:40]} not found", bare=True)
            yield from _records(map(_partition, found), "oneliner" in given, "")
        case "config":
            yield from (f"{key:<23} = {value}" for key, value in _CONFIG.items())
        case "hostname" | "hostnames":
            try:
                yield from expand(names[0] if names else os.environ["SLURM_JOB_NODELIST"])
            except (KeyError, ValueError):
                raise Refusal("host list is empty or invalid") from None
        case _:
            raise unsupported(f"`scontrol show {entity[:40]}`", "it shows job, partition, config and hostnames")


def _edit(backend: Backend, command: str, names: list[str]) -> None:
    """The jobs that Slurm would refuse are left out, and reported after the others have been changed."""
    listed = re.sub(r"(?i)^job(id)?=", "", " ".join(names))
    by_name = {"name": listed.partition("=")[2]} if re.match(r"(?i)(job)?name=", listed) else {}
    jobs = select(backend, [] if by_name else read_ids([listed]), by_name)
    if not jobs:
        raise Refusal(f"Invalid job id specified for job {listed[:40]}", bare=True)
    refusals = [_refusal(backend, command, job) for job in jobs]
    allowed = [job.source for job, refusal in zip(jobs, refusals, strict=True) if not refusal]
    for kind in _EDITS[command]:
        backend.edit(kind, allowed)
    if lines := [f"{refusal} for job {job.id}" for job, refusal in zip(jobs, refusals, strict=True) if refusal]:
        raise Refusal("\n".join(lines), bare=True)


def _refusal(backend: Backend, command: str, job: Job) -> str | None:
    if not command.startswith("requeue"):
        return "Job has already finished" if job.is_over else None
    if job.state is State.PENDING:
        return "Job is pending execution"
    if command == "requeuehold" and job.is_over:
        return "Job has already finished"
    return None if backend.may_requeue(job.source) else "Requested operation is presently disabled"


def _jobs(backend: Backend, names: list[str]) -> list[Job]:
    # A job that has ended stays known by its id, because some tools ask only here for its outcome.
    jobs = [job for job in select(backend, read_ids(names), {}) if names or not job.is_purged]
    if names and not jobs:
        raise no_such_job()
    return list(with_pending_joined(jobs))


def _records(records: Iterator[list[str]], one_line: bool, if_none: str) -> Iterator[str]:
    yield from [" ".join(lines) if one_line else "\n   ".join(lines) + "\n" for lines in records] or [if_none]


def _job(job: Job) -> list[str]:
    entry, labels = job.entry, job.entry.labels
    array = f" ArrayJobId={job.identity.script_id} ArrayTaskId={job.task}" if job.task else ""
    resources = ",".join(f"{name}={amount}" for name, amount in job.resources.items())
    return [
        f"JobId={job.raw_id}{array} JobName={entry.name}",
        f"UserId={user_name()}({os.getuid()})",
        f"Account={labels.get('account', '(null)')} QOS={labels.get('qos', 'normal')}",
        f"JobState={job.state.name} Reason={job.reason}",
        f"Requeue=1 Restarts={job.number('requeues') or 0:.0f} BatchFlag=1 ExitCode={job.exit_text}",
        f"RunTime={clock(job.elapsed)} TimeLimit={clock(job.time_limit)}",
        f"SubmitTime={date(entry.submitted, 'Unknown')}",
        f"StartTime={date(job.started, 'Unknown')} EndTime={date(job.expected_end, 'Unknown')}",
        f"Partition={job.partition}",
        f"NodeList={job.hosts}",
        *([f"BatchHost={job.hosts.partition(',')[0]}"] if job.hosts else []),
        f"NumNodes={job.nodes} NumCPUs={job.cpus} NumTasks={job.tasks} CPUs/Task={max(job.cpus // job.tasks, 1)}",
        f"ReqTRES={resources}",
        f"MinCPUsNode={job.cpus // job.nodes} MinMemoryNode={size(job.memory)}",
        f"Command={entry.command or '(null)'}",
        f"WorkDir={entry.folder}",
        *([f"Comment={labels['comment']}"] if "comment" in labels else []),
        f"StdErr={job.path('stderr')}",
        f"StdIn={job.path('stdin')}",
        f"StdOut={job.path('stdout')}",
    ]


def _partition(partition: Partition) -> list[str]:
    return [
        f"PartitionName={partition.name}",
        f"Default={'YES' if partition.is_default else 'NO'}",
        f"MaxNodes={partition.nodes} MaxTime={clock(partition.time_limit)} MaxCPUsPerNode={partition.cores}",
        f"State=UP TotalCPUs={partition.nodes * partition.cores} TotalNodes={partition.nodes}",
        f"MaxMemPerNode={partition.memory >> 20 or 'UNLIMITED'}",
    ]
