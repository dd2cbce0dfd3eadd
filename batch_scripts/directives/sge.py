"""The `#$` directives of Grid Engine."""

import os
import re
import time
from collections.abc import Mapping, Sequence

from ...config.login import user_name
from .dialect import (
    HOST,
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

_STREAMS = {"-i": "stdin", "-o": "stdout", "-e": "stderr"}
_MEMORY = ("h_vmem", "h_rss", "h_data", "mem_free", "m_mem_free", "virtual_free", "vf", "mem", "rmem")
_CHOICES = {"-q": "queue", "-A": "project", "-P": "project", "-masterq": "", "-ar": ""}
_WITHOUT_EFFECT = (
    *("-ac", "-binding", "-c", "-ckpt", "-dc", "-hard", "-js", "-notify", "-now", "-p", "-R", "-sc", "-soft"),
    *("-sync", "-terse", "-verbose", "-w"),
)


class GridEngine(Dialect):
    lrm = ("sge",)
    marker = "#$"
    id_variables = ("JOB_ID",)
    index_variables = ("SGE_TASK_ID",)
    array_variables = "SGE_TASK_(?:FIRST|LAST|STEPSIZE)"
    reads_whole_script = has_own_scratch = True

    def request(self, directives: Sequence[Directive], environ: Mapping[str, str]) -> Request:
        request = Request(cwd="~", tasks_are_slots=True, append=True)
        # `-tc` may limit an array that a later line declares.
        for option in sorted(single_dash_options(directives), key=lambda option: option.name == "-tc"):
            with reading(option):
                _apply(request, option, environ)
        return request

    def variables(self, request: Request, job: Identity) -> Mapping[str, object]:
        array = request.array
        values = (job.array_index, array.indexes[0], array.indexes[-1], array.step) if array else ("undefined",) * 4
        task = {f"SGE_TASK_{name}": one for name, one in zip(("ID", "FIRST", "LAST", "STEPSIZE"), values, strict=True)}
        return task | {"JOB_ID": job.script_id, "JOB_NAME": request.name, "REQUEST": request.name}

    def place_variables(self, place: Place) -> Mapping[str, object]:
        share = place.share
        lines = (f"{host} {share.resources.cores} pilotq@{host} UNDEFINED\n" for host in share.hosts)
        return {
            "PE_HOSTFILE": place.write("".join(lines)),
            "NSLOTS": share.slots,
            "NHOSTS": len(share.hosts),
            "ENVIRONMENT": "BATCH",
            "SGE_O_WORKDIR": place.submit_folder,
            "SGE_O_HOST": place.submit_host,
            "SGE_O_HOME": os.path.expanduser("~"),
            "SGE_O_LOGNAME": user_name(),
        }

    def path(self, request: Request, stream: str, job: Identity) -> str:
        values = {"JOB_ID": job.script_id, "JOB_NAME": request.name, "HOSTNAME": HOST, "USER": user_name()}
        values |= {
            "HOME": os.path.expanduser("~"),
            "TASK_ID": "undefined" if job.array_index is None else job.array_index,
        }
        pattern = os.path.expanduser(re.sub(r"^[\w.-]*:", "", request.streams[stream]))
        path = with_variables(pattern, values)
        if HOST in path or not is_folder(os.path.join(os.path.expanduser(request.cwd or ""), path)):
            return path
        suffix = "" if job.array_index is None else f".{job.array_index}"
        return os.path.join(path, f"{request.name}.{stream[3]}{job.script_id}{suffix}")


def _apply(request: Request, option: Option, environ: Mapping[str, str]) -> None:
    name, value, _ = option
    match name:
        case _ if name in _STREAMS:
            request.streams[_STREAMS[name]] = value
        case "-N":
            request.name = value
        case "-t":
            request.array = read_array(value)
        case "-tc" if request.array:
            request.array = request.array._replace(limit=read_number(value, least=0) or None)
        case "-pe":
            environment, _, slots = value.partition(" ")
            request.tasks = read_number(slots.partition("-")[0] or "1")
            # A cluster names its own parallel environments, and those that span nodes are nearly always for MPI.
            request.nodes = None if re.search("mpi|orte", environment, re.I) else 1
        case "-l":
            for item in filter(None, re.split(r"[,\s]+", value)):
                _apply_resource(request, option, *item.partition("=")[::2])
        case "-j":
            request.merged_into = "stdout" if value.lower().startswith("y") else None
        case "-cwd" | "-wd":
            request.cwd = with_variables(value, {"HOME": "~"}) or None
        case "-S":
            request.shell = value
        case "-v":
            request.env |= named_variables(value, environ)
        case "-V":
            pass
        case "-hold_jid" | "-hold_jid_ad":
            wait = Wait.END if name == "-hold_jid" else Wait.SAME_INDEX
            request.dependencies += (Dependency(wait, target) for target in value.split(","))
        case "-r":
            request.may_requeue = value.lower().startswith("y")
        case "-h":
            request.is_held = True
        case "-a":
            request.begin = qsub_start(value, time.time())
        case "-m" | "-M":
            request.notes.append(option.note(NO_MAIL))
        case _ if name in _CHOICES:
            request.choices.append(option.choice(_CHOICES[name], is_required="@" in value.replace("@@", "")))
        case _ if name in _WITHOUT_EFFECT or (name, value[:1]) in (("-b", "n"), ("-shell", "y"), ("-tc", value[:1])):
            request.notes.append(option.note(NO_EFFECT))
        case _:
            raise unsupported()


def _apply_resource(request: Request, option: Option, key: str, value: str) -> None:
    if key == "h_rt":
        request.time_limit = read_clock(value)
    elif key in _MEMORY:
        # Scripts often state both a reservation and a limit, and the job must not be stopped below either.
        size = max(read_size(value, "B"), request.memory.size if request.memory else 0)
        request.memory = Amount(size, Per.CORE)
    elif key in ("gpu", "gpus", "ngpus"):
        request.gpus = Amount(1 if value.lower() in ("", "true") else read_number(value, least=0), Per.NODE)
    elif key in ("exclusive", "excl"):
        request.whole = None if value.lower() in ("false", "0") else Whole.CORES
    else:  # A cluster names its own resources, and they choose among its nodes.
        pattern, label = rf"\S*?\b{re.escape(key)}" if value else "", option._replace(name=f"-l {key}").label
        request.choices.append(Choice(pattern, value or key, label, is_required=key in ("h", "hostname")))
