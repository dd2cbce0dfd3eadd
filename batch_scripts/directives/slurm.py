"""The options of sbatch, which are also its `#SBATCH` directives."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from ...config.errors import BadInput
from ...config.login import user_name
from ...lrm.allocation.slurm import size_variables
from .dialect import (
    ALWAYS_REQUEUED,
    HOST,
    NO_MAIL,
    NO_MATCH,
    SITE_DECIDES,
    STARTS_AT_ONCE,
    Dialect,
    Directive,
    Option,
    Place,
    named_variables,
    reading,
)
from .getopt import Options, UsageError
from .request import Amount, Dependency, Identity, Per, Request, Wait, read_array, read_number, read_size

SBATCH = Options("""
    account/A= acctg-freq= array/a= batch= bb= bbf= begin/b= chdir/D= cluster= cluster-constraint= clusters/M= comment=
    consolidate-segments constraint/C= container= container-id= contiguous core-spec/S= cores-per-socket= cpu-freq=
    cpus-per-gpu= cpus-per-task/c= deadline= delay-boot= dependency/d= distribution/m= error/e= exclude/x= exclusive?
    export= export-file= extra= extra-node-info/B= get-user-env? gid= gpu-bind= gpu-freq= gpus/G= gpus-per-node=
    gpus-per-socket= gpus-per-task= gres= gres-flags= help/h hint= hold/H ignore-pbs input/i= job-name/J=
    kill-on-invalid-dep= licenses/L= mail-type= mail-user= mcs-label= mem= mem-bind= mem-per-cpu= mem-per-gpu= mincpus=
    network= nice? no-kill/k? no-requeue nodefile/F= nodelist/w= nodes/N= ntasks/n= ntasks-per-core= ntasks-per-gpu=
    ntasks-per-node= ntasks-per-socket= oom-kill-step? open-mode= output/o= overcommit/O oversubscribe/s parsable
    partition/p= power= prefer= priority= profile= propagate? qos/q= quiet/Q reboot requeue reservation= resv-ports?
    segment= signal= sockets-per-node= spread-job spread-segments stepmgr switches= tasks-per-node= test-only
    thread-spec= threads-per-core= time/t= time-min= tmp= tres-bind= tres-per-task= uid= usage use-min-nodes verbose/v
    version/V wait/W wait-all-nodes= wckey= workdir= wrap=
""")

_FROM_VARIABLES = {
    "ARRAY_INX": "array",
    "TIMELIMIT": "time",
    "MEM_PER_NODE": "mem",
    "JOB_NAME": "job-name",
    "MEM_PER_CPU": "mem-per-cpu",
    "MEM_PER_GPU": "mem-per-gpu",
    "GRES": "gres",
    "GPUS": "gpus",
    "GPUS_PER_NODE": "gpus-per-node",
    "GPUS_PER_TASK": "gpus-per-task",
    "CPUS_PER_GPU": "cpus-per-gpu",
    "EXPORT": "export",
    "OPEN_MODE": "open-mode",
    "OUTPUT": "output",
    "ERROR": "error",
    "INPUT": "input",
}
COUNTS = {
    "--ntasks": "tasks",
    "--ntasks-per-node": "tasks_per_node",
    "--tasks-per-node": "tasks_per_node",
    "--ntasks-per-gpu": "tasks_per_gpu",
    "--cpus-per-task": "cores_per_task",
    "--cpus-per-gpu": "cores_per_gpu",
}
_MEMORY = {"--mem": Per.NODE, "--mem-per-cpu": Per.CORE, "--mem-per-gpu": Per.GPU}
_GPUS = {"--gpus": Per.JOB, "--gpus-per-node": Per.NODE, "--gpus-per-task": Per.TASK}
_STREAMS = {"--input": "stdin", "--output": "stdout", "--error": "stderr"}
_WAITS = {"afterok": Wait.SUCCESS, "afterany": Wait.END, "aftercorr": Wait.SAME_INDEX}
_LABELS = ("--partition", "--account", "--qos", "--comment")
_WHY_NOT = {
    **dict.fromkeys(("--partition", "--account", "--qos", "--constraint", "--reservation"), SITE_DECIDES),
    **dict.fromkeys(("--clusters", "--cluster", "--exclude", "--nodelist", "--exclusive"), SITE_DECIDES),
    **dict.fromkeys(("--mail-type", "--mail-user"), NO_MAIL),
    **dict.fromkeys(("--begin", "--hold"), STARTS_AT_ONCE),
    "--no-requeue": ALWAYS_REQUEUED,
    "--signal": "the job gets only TERM, at its time limit",
}
_TIME = re.compile(r"(?:(\d{1,6})-)?(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?", re.ASCII)
_PATTERN = re.compile(r"%(\d{0,2})([%AabJjNnstux])")


class Slurm(Dialect):
    lrm = ("slurm",)
    marker = "#SBATCH"
    id_variables = ()  # The job's own `srun` puts the block's id back where Slurm needs it.
    index_variables = ("SLURM_ARRAY_TASK_ID",)
    array_variables = "SLURM_ARRAY_(?:JOB_ID|TASK_(?:COUNT|MIN|MAX|STEP))"
    has_steps = True

    def request(self, directives: Sequence[Directive], environ: Mapping[str, str]) -> Request:
        return request_from(script_options(directives, environ), environ)

    def variables(self, request: Request, job: Identity) -> Mapping[str, object]:
        memory, gpus, array = request.memory, request.gpus, request.array
        variables: dict[str, object] = {
            **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), job.id),
            "SLURM_JOB_NAME": request.name,
            **{f"SLURM_JOB_{name.upper()}": value for name, value in request.labels.items() if name != "comment"},
            "SLURM_NTASKS_PER_NODE": request.tasks_per_node,
            "SLURM_CPUS_PER_GPU": request.cores_per_gpu,
            "SLURM_OPEN_MODE": "a" if request.append else None,
        }
        if memory and memory.per is not Per.NODE:
            variables["SLURM_MEM_PER_CPU" if memory.per is Per.CORE else "SLURM_MEM_PER_GPU"] = memory.size >> 20
        if gpus:
            variables["SLURM_GPUS" if gpus.per is Per.JOB else f"SLURM_GPUS_PER_{gpus.per.name}"] = gpus.size
        if array:
            task = {
                "ID": job.array_index,
                "COUNT": len(array.indexes),
                "MIN": array.indexes[0],
                "MAX": array.indexes[-1],
            }
            variables |= {f"SLURM_ARRAY_TASK_{name}": value for name, value in (task | {"STEP": array.step}).items()}
            variables["SLURM_ARRAY_JOB_ID"] = job.script_id
        return variables

    def place_variables(self, place: Place) -> Mapping[str, object]:
        return {
            **size_variables(place.share),
            **dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS"), 0),
            "SLURMD_NODENAME": place.share.hosts[0],
            "SLURM_SUBMIT_DIR": place.submit_folder,
            "SLURM_SUBMIT_HOST": place.submit_host,
            "SLURM_JOB_USER": user_name(),
            "SLURM_CLUSTER_NAME": "pilotq",
        }

    def path(self, request: Request, stream: str, job: Identity) -> str:
        return filled(request.streams[stream], job, request.name)


def filled(pattern: str, job: Identity, name: str, *, step: int | None = None, task: int | None = 0) -> str:
    """Fills in a file name's pattern. If `task` is None, what differs among a step's tasks is left for Slurm."""
    if "\\" in pattern:
        return pattern.replace("\\", "") if task is not None else pattern
    index = 4294967294 if job.array_index is None else job.array_index  # This is Slurm's number for "none".
    values: dict[str, int | str] = {"A": job.script_id, "a": index, "b": index % 10, "j": job.id, "x": name}
    values |= {"J": job.id if step is None else f"{job.id}.{step}", "s": "batch" if step is None else step}
    values |= {"u": user_name()} | ({} if task is None else {"t": task, "n": 0, "N": HOST, "%": "%"})

    def value(match: re.Match[str]) -> str:
        found = values.get(match[2], match[0])
        return str(found).zfill(min(int(match[1] or 0), 10)) if isinstance(found, int) else found

    return _PATTERN.sub(value, pattern)


def script_options(directives: Iterable[Directive], environ: Mapping[str, str]) -> list[Option]:
    """Returns a script's options, and after them those of the variables, which override them."""
    options = []
    for origin, words in directives:
        try:
            found, others = SBATCH.parse(words, origin)
        except UsageError as error:
            raise UsageError(f"{origin}: {error}") from None
        if others and others[0].lower() in ("hetjob", "packjob"):
            raise BadInput(f"{origin}: heterogeneous jobs are not supported; submit each part by itself")
        if others:
            raise BadInput(f"{origin}: Invalid directive found in batch script: {others[0][:60]}; write --NAME=VALUE")
        options += found
    names = ((f"SBATCH_{variable}", name) for variable, name in _FROM_VARIABLES.items())
    return options + [Option(f"--{name}", environ[one], f"${one}") for one, name in names if environ.get(one)]


def request_from(options: Iterable[Option], environ: Mapping[str, str]) -> Request:
    request = Request()
    last = {option.name: (position, option) for position, option in enumerate(options)}
    for _, option in sorted(last.values()):
        with reading(option):
            _apply(request, option, environ)
    if "stdout" in request.streams and "stderr" not in request.streams:
        request.merged_into = "stdout"
    return request


def _apply(request: Request, option: Option, environ: Mapping[str, str]) -> None:
    name, value, _ = option
    if name in _LABELS and value:
        request.labels[name[2:]] = value
    match name:
        case _ if name in COUNTS:
            setattr(request, COUNTS[name], read_number(value))
        case _ if name in _MEMORY:
            request.memory = Amount(size, _MEMORY[name]) if (size := read_size(value, "M")) else None
            if not size:
                request.notes.append(option.note("0 reserves no memory here; give the amount that the job needs"))
        case _ if name in _GPUS:
            _set_gpus(request, option, value, _GPUS[name])
        case _ if name in _STREAMS:
            request.streams[_STREAMS[name]] = "/dev/null" if value.lower() == "none" else value
        case "--gres":
            for item in value.split(",") if value.lower() != "none" else ():
                kind, _, rest = item.removeprefix("gres/").removeprefix("gres:").partition(":")
                if kind == "gpu":
                    _set_gpus(request, option, rest, Per.NODE)
                else:
                    request.notes.append(option._replace(name=f"--gres={kind}").note(NO_MATCH))
        case "--job-name":
            request.name = value
        case "--array":
            request.array = read_array(value)
        case "--nodes":
            request.nodes = read_number(re.split("[-,]", value)[0])
        case "--time":
            request.time_limit = read_time(value)
        case "--dependency":
            request.dependencies = _dependencies(value)
        case "--chdir" | "--workdir":
            request.cwd = value
        case "--open-mode":
            if value[:1].lower() not in ("a", "t"):
                raise BadInput("Invalid --open-mode specification; write append or truncate")
            request.append = value[0].lower() == "a"
        case "--export":
            request.export = "ALL" in value.upper().split(",")
            request.env = named_variables(value, environ)
        case "--comment" | "--requeue":
            pass
        case _:
            request.notes.append(option.note(_WHY_NOT.get(name, NO_MATCH)))


def _set_gpus(request: Request, option: Option, value: str, per: Per) -> None:
    model, _, count = value.rpartition(":")
    if not count[:1].isdecimal():
        model, count = value, "1"
    request.gpus = Amount(number, per) if (number := read_number(count, least=0)) else None
    if model:
        request.notes.append(option._replace(name=f"the GPU model of {option.name}").note("give each model a site"))


def read_time(text: str) -> int | None:
    """Returns the seconds of a time limit, which Slurm rounds up to minutes, or None if there is no limit."""
    if text.upper() in ("INFINITE", "UNLIMITED", "-1"):
        return None
    if not (match := _TIME.fullmatch(text)):
        raise BadInput("Invalid --time specification; write it like 90, 1:30:00 or 2-12")
    days, first, second, third = (int(part or 0) for part in match.groups())
    hours, minutes, seconds = (first, second, third) if match[1] or match[4] else (0, first, second)
    return (days * 1440 + hours * 60 + minutes + math.ceil(seconds / 60)) * 60 or None


def _dependencies(text: str) -> list[Dependency]:
    if "?" in text:
        raise BadInput("a choice of dependencies with ? is not supported; join them with commas to wait for all")
    found = []
    for item in filter(None, text.split(",")):
        kind, *targets = ["afterany", item] if item[0].isdecimal() else item.split(":")
        if kind.lower() == "singleton":
            found.append(Dependency(Wait.SAME_NAME))
        elif kind.lower() not in _WAITS or not targets:
            raise BadInput(f"{item[:40]} is not supported; use afterok:ID, afterany:ID, aftercorr:ID or singleton")
        for target in targets:
            task = re.fullmatch(r"(\d+)_(?:(\d{1,9})|\*)", target, re.ASCII)
            index = int(task[2]) if task and task[2] else None
            found.append(Dependency(_WAITS[kind.lower()], task[1] if task else target, index))
    return found
