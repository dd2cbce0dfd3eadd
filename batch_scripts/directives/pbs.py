"""The `#PBS` directives of PBS Pro, OpenPBS and Torque."""

import os
import re
import time
from collections.abc import Mapping, Sequence

from ...config.errors import BadInput
from ...config.login import user_name
from ...lrm.allocation.pbs import PbsAllocation
from .dialect import (
    NO_EFFECT,
    NO_MAIL,
    Dialect,
    Directive,
    Option,
    Place,
    is_folder,
    named_variables,
    reading,
    single_dash_options,
    unsupported,
    with_variables,
)
from .request import (
    Amount,
    Choice,
    Dependency,
    Identity,
    Per,
    Request,
    Wait,
    Whole,
    read_array,
    read_clock,
    read_number,
    read_size,
)
from .start_times import qsub_start

_WAITS = {"afterok": Wait.SUCCESS, "afterany": Wait.END, "afternotok": Wait.FAILURE, "after": Wait.START}
_CHOICES = {"-q": "queue", "-A": "project", "-P": "project"}
_WITHOUT_EFFECT = ("-c", "-k", "-p", "-R", "-z", "-f")
_ATTRIBUTES_WITHOUT_EFFECT = ("block", "group_list", "umask", "run_count", "tolerate_node_failures", "pwd")
_LIMITS = ("cput", "pcput", "vmem", "pvmem", "file", "min_walltime", "soft_walltime", "nice")
_TORQUE_ARRAY, _TORQUE_NODES = "torque array", "torque nodes"  # These labels mark a script as written for Torque.


class Pbs(Dialect):
    lrm = ("pbs", "torque")
    marker = "#PBS"
    id_variables = ("PBS_JOBID",)
    index_variables = ("PBS_ARRAY_INDEX", "PBS_ARRAYID")
    has_own_scratch = True
    shell_yields = True
    commands = PbsAllocation.commands

    def request(self, directives: Sequence[Directive], environ: Mapping[str, str]) -> Request:
        request = Request(cwd="~", tasks_are_slots=True)
        # These two bear on an array or on chunks, which a later line may declare.
        options = single_dash_options(directives, joined="lNoejJtqAmMWvSdrk")
        for option in sorted(options, key=lambda option: option.name == "-W" or option.value.startswith("place=")):
            with reading(option):
                _apply(request, option, environ)
        # The centres that have `-l wd` give a rank to each of a job's `ncpus`, on as many nodes as that takes.
        if request.cwd is None and request.least_cores > 1:
            request.tasks, request.least_cores, request.nodes = request.least_cores, 1, None
            request.tasks_are_slots = True
        return request

    def variables(self, request: Request, job: Identity) -> Mapping[str, object]:
        return {
            **request.variables,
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
            "PBS_NODEFILE": place.write("".join(f"{host}\n" for host in share.task_hosts)),
            "PBS_PILOTQ_HOST": share.hosts[0],
            "NCPUS": share.division.threads,
            "PBS_NUM_PPN": share.resources.cores,
            **dict.fromkeys(("PBS_NP", "PBS_NCPUS"), share.slots),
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
        if is_folder(path) and not (torque or _TORQUE_NODES in request.labels):
            return os.path.join(path, f"{_job_id(job)}.{stream[3:5].upper()}")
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
        case "-h":
            request.is_held = True
        case "-a":
            request.begin = qsub_start(value, time.time())
        case "-r":
            request.may_requeue = value != "n"
        case "-n":
            request.whole = Whole.CORES
        case "-m" | "-M":
            request.notes.append(option.note(NO_MAIL))
        case _ if name in _CHOICES:
            request.labels |= {"queue": value} if name == "-q" else {}
            request.choices.append(option.choice(_CHOICES[name]))
        case _ if name in _WITHOUT_EFFECT:
            request.notes.append(option.note(NO_EFFECT))
        case "-W":
            for item in re.split(r",(?=\w+=)|\s+", value):
                _apply_attribute(request, option, *item.partition("=")[::2])
        case _:
            raise unsupported()


def _apply_resource(request: Request, option: Option, key: str, value: str) -> None:
    if key in ("select", "nodes"):
        _apply_chunks(request, option, key, value)
    elif key == "walltime":
        request.time_limit = read_clock(value)
    elif key in ("mem", "pmem"):
        request.memory = Amount(read_size(value, "B"), Per.JOB if key == "mem" else Per.CORE)
    elif key == "procs":
        request.tasks = read_number(value)
    elif key == "ncpus":
        request.least_cores, request.nodes, request.tasks_are_slots = read_number(value), 1, False
    elif key == "wd":
        request.cwd = None
    elif key == "place":
        _apply_place(request, value.split(":"))
    elif key == "naccesspolicy" and value.lower() == "singlejob":
        request.whole = Whole.CORES
    elif key in _LIMITS:
        request.notes.append(option._replace(name=f"-l {key}").note("pilotq limits only a job's time and memory"))
    elif key in ("ngpus", "gpus"):
        request.gpus = Amount(read_number(value, least=0), Per.JOB)
    else:
        request.choices.append(_choice(option, f"-l {key}", key, value))


def _choice(option: Option, name: str, key: str, value: str) -> Choice:
    """A cluster names its own resources, and they choose among its nodes."""
    pattern = rf"\S*?\b{re.escape(key)}" if value else r"\S*?"
    return Choice(pattern, value or key, option._replace(name=name).label, is_required=key in ("host", "vnode"))


def _apply_place(request: Request, words: Sequence[str]) -> None:
    if {"excl", "exclhost"} & set(words):
        request.whole = Whole.CORES
    if {"scatter", "vscatter"} & set(words):
        request.nodes = request.nodes or request.tasks


def _apply_chunks(request: Request, option: Option, key: str, value: str) -> None:
    if "+" in value:
        raise BadInput(f"nodes of several kinds are not supported; ask for one kind, as in {key}=2")
    parts = value.split(":")
    if key == "nodes" and not parts[0].isdecimal():
        parts[0] = f"host={parts[0]}"
    count = read_number(parts.pop(0)) if parts[0].isdecimal() else 1
    chunk = dict(part.partition("=")[::2] for part in parts)
    cores = read_number(chunk.pop("ncpus", "") or chunk.pop("ppn", "1"))
    # A chunk has one rank unless it says otherwise. The older `nodes` has one for each core.
    ranks = read_number(chunk.pop("mpiprocs", "1" if key == "select" else str(cores)))
    # Chunks of one core may share a node.
    shared = key == "select" and cores == 1
    request.nodes, request.tasks = None if shared else count, count * ranks
    request.tasks_are_slots, request.cores_per_task = key == "nodes", max(cores // ranks, 1)
    request.least_cores = cores if cores % ranks else 1
    per = Per.TASK if shared else Per.NODE
    if "mem" in chunk:
        request.memory = Amount(read_size(chunk.pop("mem"), "B"), per)
    if gpus := chunk.pop("ngpus", "") or chunk.pop("gpus", ""):
        request.gpus = Amount(read_number(gpus, least=0), per)
    if key == "nodes":
        request.labels |= {_TORQUE_NODES: ""}
    elif ranks > 1:  # PBS does not divide a chunk's threads among its ranks.
        chunk.setdefault("ompthreads", str(cores))
    if "ompthreads" in chunk:
        request.variables |= dict.fromkeys(("OMP_NUM_THREADS", "NCPUS"), chunk.pop("ompthreads"))
    request.choices += (_choice(option, f"-l {key}'s {other}", other, one) for other, one in chunk.items())


def _apply_attribute(request: Request, option: Option, key: str, value: str) -> None:
    if key == "max_run_subjobs" and request.array:
        request.array = request.array._replace(limit=read_number(value))
    elif key == "depend":
        for kind, *targets in (item.split(":") for item in value.split(",")):
            if not (wait := _WAITS.get(kind.removesuffix("array"))) or not targets:
                raise BadInput(f"the dependency {kind[:40]} is not supported; use one of {', '.join(_WAITS)}")
            ids = (re.sub(r"^(\d+)(\[\])?(\..*)?$", r"\1", target) for target in targets)
            request.dependencies += (Dependency(wait, target) for target in ids)
    elif key in _ATTRIBUTES_WITHOUT_EFFECT:
        request.notes.append(option._replace(name=f"-W {key}").note(NO_EFFECT))
    else:
        raise unsupported(f"remove {key[:40]}" + (", and use --inputs and --outputs" * key.startswith("stage")))
