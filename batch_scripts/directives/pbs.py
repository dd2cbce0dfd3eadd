"""The `#PBS` directives of PBS Pro, OpenPBS and Torque."""

import os
import re
from collections.abc import Mapping, Sequence

from ...config.errors import BadInput
from ...config.login import user_name
from .dialect import (
    ALWAYS_REQUEUED,
    NO_MAIL,
    NO_MATCH,
    SITE_DECIDES,
    STARTS_AT_ONCE,
    Dialect,
    Directive,
    Option,
    Place,
    is_folder,
    named_variables,
    reading,
    single_dash_options,
    with_variables,
)
from .request import Amount, Dependency, Identity, Per, Request, Wait, read_array, read_clock, read_number, read_size

_WAITS = {"afterok": Wait.SUCCESS, "afterokarray": Wait.SUCCESS, "afterany": Wait.END, "afteranyarray": Wait.END}
_WHY_NOT = {
    **dict.fromkeys(("-q", "-A", "-P"), SITE_DECIDES),
    **dict.fromkeys(("-m", "-M"), NO_MAIL),
    **dict.fromkeys(("-a", "-h"), STARTS_AT_ONCE),
    "-r": ALWAYS_REQUEUED,
}
_TORQUE_ARRAY = "torque array"


class Pbs(Dialect):
    lrm = ("pbs", "torque")
    marker = "#PBS"
    id_variables = ("PBS_JOBID",)
    index_variables = ("PBS_ARRAY_INDEX", "PBS_ARRAYID")

    def request(self, directives: Sequence[Directive], environ: Mapping[str, str]) -> Request:
        request = Request(cwd="~", tasks_are_slots=True)
        # `-W` may limit an array that a later line declares.
        options = single_dash_options(directives, joined="lNoejJtqAmMWvSdr")
        for option in sorted(options, key=lambda option: option.name == "-W"):
            with reading(option):
                _apply(request, option, environ)
        return request

    def variables(self, request: Request, job: Identity) -> Mapping[str, object]:
        return {
            "PBS_JOBID": _job_id(job),
            "PBS_JOBNAME": request.name,
            "PBS_QUEUE": request.labels.get("queue"),
            "PBS_WALLTIME": request.time_limit,
            "PBS_ARRAY_ID": request.array and f"{job.script_id}[].pilotq",
            **dict.fromkeys(self.index_variables, job.array_index),
        }

    def place_variables(self, place: Place) -> Mapping[str, object]:
        share = place.share
        return {
            "PBS_NODEFILE": place.write("".join(f"{host}\n" * share.tasks_per_host for host in share.hosts)),
            **dict.fromkeys(("NCPUS", "PBS_NUM_PPN"), share.resources.cores),
            "PBS_NP": share.slots,
            "PBS_NUM_NODES": len(share.hosts),
            "PBS_ENVIRONMENT": "PBS_BATCH",
            "PBS_O_WORKDIR": place.submit_folder,
            "PBS_O_HOST": place.submit_host,
            "PBS_O_HOME": os.path.expanduser("~"),
            "PBS_O_LOGNAME": user_name(),
        }

    def path(self, request: Request, stream: str, job: Identity) -> str:
        index = "" if job.array_index is None else str(job.array_index)
        values = {"PBS_JOBID": _job_id(job), "PBS_JOBNAME": request.name, "PBS_O_WORKDIR": os.getcwd()}
        values |= {"HOME": os.path.expanduser("~"), "USER": user_name()} | dict.fromkeys(self.index_variables, index)
        pattern = re.sub(r"^[\w.-]+:(?=/)", "", request.streams[stream])
        # A relative path starts from the submitter's folder, although the job itself starts elsewhere.
        path = os.path.join(os.getcwd(), with_variables(pattern, values).replace("^array_index^", index))
        torque = _TORQUE_ARRAY in request.labels
        if is_folder(path):
            suffix = index and f"{'-' if torque else '.'}{index}"
            return os.path.join(path, f"{request.name}.{stream[3]}{job.script_id}{suffix}")
        return f"{path}-{index}" if torque and not path.startswith("/dev/") else path


def _job_id(job: Identity) -> str:
    return f"{job.script_id}{'' if job.array_index is None else f'[{job.array_index}]'}.pilotq"


def _apply(request: Request, option: Option, environ: Mapping[str, str]) -> None:
    name, value, _ = option
    match name:
        case "-N":
            request.name = value
        case "-J" | "-t":
            request.array = read_array(value)
            request.labels |= {_TORQUE_ARRAY: ""} if name == "-t" else {}
        case "-l":
            for item in filter(None, re.split(r"[,\s]+", value)):
                _apply_resource(request, option, *item.partition("=")[::2])
        case "-o" | "-e":
            request.streams["stdout" if name == "-o" else "stderr"] = value
        case "-j":
            request.merged_into = {"oe": "stdout", "eo": "stderr"}.get(value)
        case "-d":
            request.cwd = value
        case "-S":
            request.shell = value.partition("@")[0]
        case "-v":
            request.env |= named_variables(value, environ)
        case "-V":
            pass
        case "-W":
            for item in re.split(r",(?=\w+=)|\s+", value):
                _apply_attribute(request, option, *item.partition("=")[::2])
        case _:
            request.labels |= {"queue": value} if name == "-q" else {}
            if (name, value) != ("-r", "y"):
                request.notes.append(option.note(_WHY_NOT.get(name, NO_MATCH)))


def _apply_resource(request: Request, option: Option, key: str, value: str) -> None:
    if key in ("select", "nodes"):
        _apply_chunks(request, option, key, value)
    elif key == "walltime":
        request.time_limit = read_clock(value)
    elif key in ("mem", "pmem"):
        request.memory = Amount(read_size(value, "B"), Per.JOB if key == "mem" else Per.CORE)
    elif key in ("ncpus", "procs"):
        request.tasks, request.nodes = read_number(value), 1 if key == "ncpus" else None
    elif key in ("ngpus", "gpus"):
        request.gpus = Amount(read_number(value, least=0), Per.JOB)
    else:
        request.notes.append(option._replace(name=f"-l {key}").note(NO_MATCH))


def _apply_chunks(request: Request, option: Option, key: str, value: str) -> None:
    if "+" in value:
        raise BadInput(f"nodes of several kinds are not supported; ask for one kind, as in {key}=2")
    parts = value.split(":")
    count = read_number(parts.pop(0)) if parts[0].isdecimal() else 1
    chunk = dict(part.partition("=")[::2] for part in parts)
    cores = read_number(chunk.pop("ncpus", "") or chunk.pop("ppn", "1"))
    ranks = read_number(chunk.pop("mpiprocs")) if "mpiprocs" in chunk else None
    # Chunks of one core may share a node.
    shared = key == "select" and cores == 1
    request.nodes, request.tasks = None if shared else count, count * (ranks or cores)
    request.tasks_are_slots, request.cores_per_task = not ranks, max(cores // (ranks or cores), 1)
    per = Per.TASK if shared else Per.NODE
    if "mem" in chunk:
        request.memory = Amount(read_size(chunk.pop("mem"), "B"), per)
    if gpus := chunk.pop("ngpus", "") or chunk.pop("gpus", ""):
        request.gpus = Amount(read_number(gpus, least=0), per)
    if "ompthreads" in chunk:
        request.env["OMP_NUM_THREADS"] = chunk.pop("ompthreads")
    request.notes += (option._replace(name=f"-l {key}'s {other}").note(SITE_DECIDES) for other in chunk)


def _apply_attribute(request: Request, option: Option, key: str, value: str) -> None:
    if key == "max_run_subjobs" and request.array:
        request.array = request.array._replace(limit=read_number(value))
    elif key == "depend":
        for kind, *targets in (item.split(":") for item in value.split(",")):
            if kind not in _WAITS or not targets:
                raise BadInput(f"the dependency {kind[:40]} is not supported; use afterok:ID or afterany:ID")
            ids = (re.sub(r"^(\d+)(\[\])?(\..*)?$", r"\1", target) for target in targets)
            request.dependencies += (Dependency(_WAITS[kind], target) for target in ids)
    else:
        request.notes.append(option._replace(name=f"-W {key}").note(NO_MATCH))
