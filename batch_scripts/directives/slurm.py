"""The options of sbatch, which are also its `#SBATCH` directives."""

import math
import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence

from ...config.errors import BadInput
from ...config.login import user_name
from ...config.variables import looks_secret
from ...lrm.allocation.slurm import size_variables
from ...model.states import Reach
from .dialect import (
    HOST,
    NO_EFFECT,
    NO_MAIL,
    Dialect,
    Directive,
    Option,
    Place,
    named_variables,
    reading,
    unsupported,
)
from .getopt import Options, UsageError
from .request import (
    Amount,
    Choice,
    Dependency,
    Identity,
    Per,
    Request,
    Wait,
    WarningSignal,
    Whole,
    read_array,
    read_number,
    read_signal,
    read_size,
)
from .start_times import slurm_start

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
    "PARTITION": "partition",
    "ACCOUNT": "account",
    "QOS": "qos",
    "CONSTRAINT": "constraint",
    "RESERVATION": "reservation",
    "EXCLUSIVE": "exclusive",
    "NO_REQUEUE": "no-requeue",
    "REQUEUE": "requeue",
    "SIGNAL": "signal",
    "DISTRIBUTION": "distribution",
    "GPU_BIND": "gpu-bind",
    "TRES_PER_TASK": "tres-per-task",
    "OVERCOMMIT": "overcommit",
}
COUNTS = {
    "--ntasks": "tasks",
    "--ntasks-per-node": "tasks_per_node",
    "--tasks-per-node": "tasks_per_node",
    "--ntasks-per-gpu": "tasks_per_gpu",
    "--cpus-per-task": "cores_per_task",
    "--cpus-per-gpu": "cores_per_gpu",
    "--mincpus": "least_cores",
}
_MEMORY = {"--mem": Per.NODE, "--mem-per-cpu": Per.CORE, "--mem-per-gpu": Per.GPU}
_GPUS = {"--gpus": Per.JOB, "--gpus-per-node": Per.NODE, "--gpus-per-task": Per.TASK}
_STREAMS = {"--input": "stdin", "--output": "stdout", "--error": "stderr"}
_WAITS = {
    "afterok": Wait.SUCCESS,
    "afterany": Wait.END,
    "aftercorr": Wait.SAME_INDEX,
    "afternotok": Wait.FAILURE,
    "after": Wait.START,
}
_LABELS = ("--partition", "--account", "--qos", "--comment")
_CHOICES = {
    "--partition": "queue",
    "--account": "project",
    "--qos": "--qos|-q",
    "--constraint": "--constraint|-C",
    "--reservation": "--reservation",
    "--exclude": "--exclude|-x",
    "--clusters": "--clusters?|-M",
    "--cluster": "--clusters?|-M",
}
# The job's steps inherit these.
_AS_VARIABLES = {
    "--distribution": "SLURM_DISTRIBUTION",
    "--tres-bind": "SLURM_TRES_BIND",
    "--ntasks-per-core": "SLURM_NTASKS_PER_CORE",
    "--ntasks-per-socket": "SLURM_NTASKS_PER_SOCKET",
    "--threads-per-core": "SLURM_THREADS_PER_CORE",
}
_SILENT = Options("comment= wait-all-nodes= ignore-pbs quiet verbose parsable")
_WITHOUT_EFFECT = Options("""
    acctg-freq= batch= cluster-constraint= consolidate-segments contiguous core-spec= cores-per-socket= cpu-freq=
    delay-boot= extra= extra-node-info= get-user-env? gpu-freq= gres-flags= hint= kill-on-invalid-dep= mcs-label=
    mem-bind= network= nice? no-kill? oom-kill-step? oversubscribe power= prefer= priority= profile= propagate?
    resv-ports? segment= sockets-per-node= spread-job spread-segments stepmgr switches= thread-spec= time-min= tmp=
    use-min-nodes wait wckey=
""")
_ADVICE = {
    "--container": "submit the script with --container IMAGE",
    "--export-file": "set the variables with --export",
    "--gpus-per-socket": "write --gpus-per-node",
    "--nodefile": "make a site with these nodes in its `directives`",
    "--test-only": "remove it, and use --dry-run",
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
            **request.variables,
            **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), job.id),
            "SLURM_JOB_NAME": request.name,
            **{f"SLURM_JOB_{name.upper()}": value for name, value in request.labels.items() if name != "comment"},
            "SLURM_NTASKS_PER_NODE": request.tasks_per_node,
            "SLURM_NTASKS_PER_GPU": request.tasks_per_gpu,
            "SLURM_CPUS_PER_GPU": request.cores_per_gpu,
            "SLURM_OPEN_MODE": "a" if request.append else None,
        }
        if memory and memory.per is not Per.NODE:
            variables["SLURM_MEM_PER_CPU" if memory.per is Per.CORE else "SLURM_MEM_PER_GPU"] = memory.size >> 20
        if gpus and gpus.per is Per.TASK:
            cores = [f"cpu={request.cores_per_task}"] if request.cores_per_task else []
            variables["SLURM_TRES_PER_TASK"] = ",".join([*cores, f"gres/gpu={gpus.size}"])
            variables.setdefault("SLURM_TRES_BIND", f"gres/gpu:per_task:{gpus.size}")
        if request.overcommits:
            tasks = request.tasks or (request.tasks_per_node and request.tasks_per_node * (request.nodes or 1))
            variables |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), tasks) | {"SLURM_OVERCOMMIT": 1}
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
        now = int(time.time())
        return {
            **size_variables(place.share),
            "SLURM_JOB_PARTITION": "pilotq",
            "SLURM_JOB_START_TIME": now,
            "SLURM_JOB_END_TIME": place.time_limit and now + int(place.time_limit),
            "SLURM_RESTART_COUNT": place.attempt - 1 or None,
            "SLURM_JOB_UID": os.getuid(),
            "SLURM_JOB_GID": os.getgid(),
            "ENVIRONMENT": "BATCH",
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
    if "--ntasks-per-socket" in last and not (request.tasks or request.tasks_per_node):
        with reading(last["--ntasks-per-socket"][1]):
            raise unsupported("add --ntasks or --ntasks-per-node")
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
            request.whole = request.whole or (None if size else Whole.MEMORY)
        case _ if name in _GPUS:
            _set_gpus(request, option, value, _GPUS[name])
        case _ if name in _CHOICES:
            request.choices += [option.choice(_CHOICES[name])] * bool(value)
        case _ if name in _AS_VARIABLES:
            request.variables[_AS_VARIABLES[name]] = value
        case _ if name in _STREAMS:
            request.streams[_STREAMS[name]] = "/dev/null" if value.lower() == "none" else value
        case "--gres":
            _set_gres(request, option)
        case "--tres-per-task":
            _set_tres(request, option)
        case "--gpu-bind":
            request.variables["SLURM_TRES_BIND"] = f"gres/gpu:{value}"
        case "--licenses":
            licences = (item.partition(":") for item in value.split(","))
            request.licences = {licence.partition("@")[0]: read_number(count or "1") for licence, _, count in licences}
        case "--nodelist":
            request.choices.append(option.choice("--nodelist|-w", is_required=True))
        case "--exclusive":
            request.whole = request.whole if value in ("user", "mcs") else Whole.CORES
        case "--overcommit":
            request.overcommits = True
        case "--requeue" | "--no-requeue":
            request.may_requeue = name == "--requeue"
        case "--hold":
            request.is_held = True
        case "--begin":
            request.begin = slurm_start(value, time.time())
        case "--signal":
            request.warning = _warning(value)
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
            if value.upper() != "ALL":
                request.variables["SLURM_EXPORT_ENV"] = _without_secret_values(value)
        case "--mail-type" | "--mail-user":
            request.notes.append(option.note(NO_MAIL))
        case _ if name in _WITHOUT_EFFECT:
            request.notes.append(option.note(NO_EFFECT))
        case _ if name not in _SILENT:
            raise unsupported(_ADVICE.get(name, ""))


def _without_secret_values(exported: str) -> str:
    """The job has those values already, and they are masked only under their own names."""
    assignment = re.compile(r"""([^,=]+)=((?:[^,"']|"[^"]*"|'[^']*')*)""")
    return assignment.sub(lambda found: found[1] if looks_secret(found[1], found[2]) else found[0], exported)


def _warning(text: str) -> WarningSignal:
    if not (found := re.fullmatch(r"(?:([RB]{1,2}):)?(\w+)(?:@(\d{1,5}))?", text, re.ASCII | re.I)):
        raise BadInput("Invalid --signal specification; write it like B:USR1@120")
    reach = Reach.SCRIPT if "B" in (found[1] or "").upper() else Reach.STEPS
    return WarningSignal(read_signal(found[2]), int(found[3] or 60), reach)


def _set_gres(request: Request, option: Option) -> None:
    for item in option.value.split(",") if option.value.lower() not in ("none", "") else ():
        kind, _, rest = item.removeprefix("gres/").removeprefix("gres:").partition(":")
        if kind == "gpu":
            _set_gpus(request, option, rest, Per.NODE)
        elif amount := read_size(rest.rpartition(":")[2] or "1", "B"):
            request.uses[kind] = amount


def _set_tres(request: Request, option: Option) -> None:
    for kind, amount in read_tres(option.value).items():
        if kind == "cpu":
            request.cores_per_task = read_number(amount)
        elif kind == "gpu":
            _set_gpus(request, option, amount, Per.TASK)
        else:
            raise unsupported(f"ask for {kind[:40]} with --gres")


def read_tres(text: str) -> dict[str, str]:
    """Reads a list such as `cpu=2,gres/gpu:a100=1`. An amount keeps its type, as in `a100:1`."""
    items = (re.sub(r"^gres[/:]", "", item).replace("=", ":").partition(":") for item in text.split(",") if item)
    return {kind: amount for kind, _, amount in items}


def read_gpus(text: str) -> tuple[str, int]:
    """Returns the type and the number. A type is free text, which may start with a digit, as `1g.10gb` does."""
    model, _, count = text.rpartition(":")
    return (model, read_number(count, least=0)) if count.isdecimal() else (text, 1)


def _set_gpus(request: Request, option: Option, value: str, per: Per) -> None:
    model, count = read_gpus(value)
    request.gpus = Amount(count, per) if count else None
    if option.name in ("--gpus", "--gpus-per-node"):
        request.variables["SLURM_" + option.name[2:].upper().replace("-", "_")] = value
    if model:
        label = option._replace(name=f"the GPU model of {option.name}").label
        request.choices.append(Choice(r"--gres[= ]\S*?gpu:|--gpus\S*?|-G", model, label))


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
            raise BadInput(f"{item[:40]} is not supported; use singleton, or one of {', '.join(_WAITS)} with :ID")
        for target, _, minutes in (target.partition("+") for target in targets):
            delay = 60 * read_number(minutes or "0", least=0)
            task = re.fullmatch(r"(\d+)_(?:(\d{1,9})|\*)", target, re.ASCII)
            index = int(task[2]) if task and task[2] else None
            found.append(Dependency(_WAITS[kind.lower()], task[1] if task else target, index, delay))
    return found
