"""The `#BSUB` directives of LSF."""

import os
import re
import time
from collections.abc import Mapping, Sequence

from ...config.errors import BadInput
from ...lrm.allocation.base import read_lines
from .dialect import (
    NO_EFFECT,
    NO_MAIL,
    SITE_DECIDES,
    Dialect,
    Directive,
    Option,
    Place,
    is_folder,
    named_variables,
    reading,
    single_dash_options,
    unsupported,
)
from .request import (
    Amount,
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
from .start_times import bsub_start

UNIT_VARIABLE = "LSF_UNIT_FOR_LIMITS"

_STREAMS = {"-i": "stdin", "-o": "stdout", "-oo": "stdout", "-e": "stderr", "-eo": "stderr"}
_CHOICES = {"-q": "queue", "-P": "project", "-G": "", "-m": "", "-app": "", "-sla": "", "-U": "", "-alloc_flags": ""}
_WITHOUT_EFFECT = ("-We", "-sp", "-g", "-Jd", "-Lp", "-K", "-ti", "-tn", "-C", "-c", "-v", "-F", "-ul", "-L", "-hl")
_WAITS = {"done": Wait.SUCCESS, "ended": Wait.END, "exit": Wait.FAILURE, "started": Wait.START}
_CONDITION = re.compile(r"""(?:(done|ended|exit|started)\()?["']?([\w.+-]+)(?:\[(\*|\d{1,9})\])?["']?(?(1)\))""")


class Lsf(Dialect):
    lrm = ("lsf",)
    marker = "#BSUB"
    id_variables = ("LSB_JOBID",)
    index_variables = ("LSB_JOBINDEX",)
    array_variables = "LSB_JOBINDEX_(?:END|STEP)"

    def request(self, directives: Sequence[Directive], environ: Mapping[str, str]) -> Request:
        request = Request(tasks_are_slots=True)
        for option in single_dash_options(directives):
            if joined := re.fullmatch(r"(-[nWM])(\d.*)", option.name):
                option = option._replace(name=joined[1], value=joined[2])
            with reading(option):
                _apply(request, option, environ)
        if "stdout" in request.streams and "stderr" not in request.streams:
            request.merged_into = "stdout"
        return request

    def variables(self, request: Request, job: Identity) -> Mapping[str, object]:
        array = request.array
        return {
            "LSB_JOBID": job.script_id,
            "LSB_JOBINDEX": job.array_index or 0,
            "LSB_JOBNAME": f"{request.name}[{job.array_index}]" if array else request.name,
            "LSB_JOBINDEX_END": array and array.indexes[-1],
            "LSB_JOBINDEX_STEP": array and array.step,
        }

    def place_variables(self, place: Place) -> Mapping[str, object]:
        share = place.share
        slots = [host for host in share.hosts for _ in range(share.resources.cores)]
        return {
            "LSB_DJOB_HOSTFILE": place.write("".join(f"{host}\n" for host in slots)),
            "LSB_HOSTS": " ".join(slots) if len(slots) <= 512 else None,
            "LSB_MCPU_HOSTS": " ".join(f"{host} {share.resources.cores}" for host in share.hosts),
            **dict.fromkeys(("LSB_DJOB_NUMPROC", "LSB_MAX_NUM_PROCESSORS"), share.slots),
            "LS_SUBCWD": place.submit_folder,
            "LSB_SUB_HOST": place.submit_host,
        }

    def path(self, request: Request, stream: str, job: Identity) -> str:
        path = request.streams[stream].replace("%J", str(job.script_id)).replace("%I", str(job.array_index or 0))
        if not is_folder(os.path.join(request.cwd or "", path)):
            return path
        return os.path.join(path, f"{job.script_id}{f'.{job.array_index}' if request.array else ''}.{stream[3:]}")


def _apply(request: Request, option: Option, environ: Mapping[str, str]) -> None:
    name, value, _ = option
    match name:
        case _ if name in _STREAMS:
            request.streams[_STREAMS[name]] = value
            request.append |= name in ("-o", "-e")
        case "-J":
            request.name, bracket, indexes = value.partition("[")
            request.array = read_array(indexes.replace("]", "")) if bracket else None
        case "-n":
            request.tasks = read_number(value.partition(",")[0])
        case "-nnodes":
            request.nodes = read_number(value)
        case "-W":
            request.time_limit = read_clock(f"{value.partition('/')[0]}:00")
        case "-M":
            _set_memory(request, option, value, environ)
        case "-R":
            _apply_requirement(request, option, environ)
        case "-gpu":
            settings = dict(part.partition("=")[::2] for part in value.split(":") if part not in ("", "-"))
            count, _, per = settings.pop("num", "1").partition("/")
            request.gpus = Amount(read_number(count, least=0), Per.TASK if per == "task" else Per.NODE)
            request.notes += (option._replace(name=f"-gpu {key}").note(SITE_DECIDES) for key in settings)
        case "-cwd":
            request.cwd = value
        case "-env":
            request.export = "all" in re.split(r"[,\s]+", value)
            request.env |= named_variables(value, environ)
        case "-w":
            request.dependencies += (_dependency(part.strip()) for part in value.split("&&"))
        case "-r" | "-rn":
            request.may_requeue = name == "-r"
        case "-x":
            request.whole = Whole.CORES
        case "-H":
            request.is_held = True
        case "-b":
            request.begin = bsub_start(value, time.time())
        case "-B" | "-N" | "-Ne" | "-u":
            request.notes.append(option.note(NO_MAIL))
        case _ if name in _CHOICES:
            request.choices.append(option.choice(_CHOICES[name]))
        case _ if name in _WITHOUT_EFFECT:
            request.notes.append(option.note(NO_EFFECT))
        case _:
            raise unsupported()


def _apply_requirement(request: Request, option: Option, environ: Mapping[str, str]) -> None:
    section = re.compile(r"(\w+)\[([^\]]*)\]")
    if section.sub("", option.value).strip():
        request.notes.append(option._replace(name="-R's choice of hosts").note(SITE_DECIDES))
    for kind, text in section.findall(option.value):
        for key, _, value in (part.strip().partition("=") for part in re.split("[:,]", text)):
            match kind, key:
                case "span", "hosts" if value == "1":
                    request.nodes = 1
                case "span", "ptile":
                    request.tasks_per_node = read_number(value)
                case "rusage", "mem":
                    _set_memory(request, option, value, environ)
                case "rusage", "ngpus_physical" | "ngpus_excl_p":
                    request.gpus = Amount(read_number(value, least=0), Per.NODE)
                case _:
                    request.notes.append(option._replace(name=f"-R {kind}[{key}]").note(SITE_DECIDES))


def _set_memory(request: Request, option: Option, value: str, environ: Mapping[str, str]) -> None:
    text, _, scope = value.rstrip("!").partition("/")
    unit = _cluster_unit(environ, option.name) if text[-1:].isdecimal() else "B"
    size, per = read_size(text, unit), {"host": Per.NODE, "job": Per.JOB}.get(scope, Per.CORE)
    if not scope:
        request.notes.append(f"{option.origin}: clusters differ on LSF's memory, which is taken to be for each core")
    if not request.memory or size > request.memory.size:
        request.memory = Amount(size, per)


def _cluster_unit(environ: Mapping[str, str], option: str) -> str:
    """Returns the letter of the unit that the cluster gives to a bare number."""
    lines = read_lines(os.path.join(environ["LSF_ENVDIR"], "lsf.conf")) if "LSF_ENVDIR" in environ else []
    configured = re.findall(rf"""(?m)^\s*{UNIT_VARIABLE}\s*=\s*["']?(\w+)""", "\n".join(lines))
    unit = (environ.get(UNIT_VARIABLE) or "".join(configured[-1:])).upper()
    if not unit and lines and option == "-R":
        return "M"  # This is so in every version. The default for -M has changed.
    if not re.fullmatch("[KMGT]B?", unit):
        raise BadInput(
            "this memory has no unit, and clusters differ on that; "
            f"add one, as in 20GB, or set {UNIT_VARIABLE} to KB, MB or GB in your shell or in the site's `env`"
        )
    return unit[0]


def _dependency(text: str) -> Dependency:
    if not (match := _CONDITION.fullmatch(text)):
        raise BadInput(f"the condition {text[:40]!r} is not supported; join done, ended, exit and started with &&")
    if match[3] == "*":
        return Dependency(Wait.SAME_INDEX, match[2])
    return Dependency(_WAITS[match[1] or "done"], match[2], int(match[3]) if match[3] else None)
