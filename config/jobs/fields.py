"""Checks a job's fields, wherever they come from, and gives each its stored form."""

import math
import numbers
import os
import re
import signal
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ...model.resources import tidy
from .. import limits
from ..checks import check_range, check_resource_name, check_variables
from ..errors import BadInput, unknown
from ..units import parse_duration, parse_size
from .streams import STREAM_FIELDS, STREAMS
from .tasks import with_cores_for_tasks

Spec = dict[str, Any]

_UNFIT_FOR_NAME = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
_DEFAULTS = {"cores": 1, "gpus": 0, "nodes": 1, "priority": 0, "retries": 0, "memory": 0, "time": 0}
_NAME_MAX, _PATH_MAX = 255, 4095
_LONGEST = 10 * 366 * 86400


def check_fields(fields: Mapping[str, Any]) -> Spec:
    """Checks each field, and converts times to seconds and sizes to bytes. A field that is None is left out."""
    spec = {}
    for key, value in fields.items():
        (checked,) = checked_values(key, [value])
        if checked is not None:
            spec[key] = checked
    return spec


def checked_values(key: str, values: Iterable[Any]) -> list[Any]:
    """Checks and converts values of one field. None stays as it is."""
    if not (check := _CHECKS.get(key)):
        raise unknown("field", str(key), _CHECKS)
    try:
        return [None if value is None else check(value) for value in values]
    except BadInput as error:
        raise BadInput(str(error) if str(error).startswith(key) else f"{key}: {error}") from None


def completed(spec: Spec, defaults: Spec) -> Spec:
    """Merges checked fields over `defaults`, and drops those that equal pilotq's own defaults."""
    whole = defaults | spec
    if len(whole) < len(defaults) + len(spec):
        for key in {"env", "uses"} & defaults.keys() & spec.keys():
            whole[key] = defaults[key] | spec[key]
    if "command" not in whole and "call" not in whole:
        raise BadInput('command is missing; a job is like {"command": ["echo", "hello"]}')
    if "grow_memory" in whole and not whole.get("memory"):
        raise BadInput("grow_memory needs a memory to start from; add one, as in --memory 2G")
    if whole.get("retry_on"):
        _check_retry_on(whole)
    if len(whole) > 2 or "tasks" in whole:
        whole = with_cores_for_tasks(whole) if "tasks" in whole else whole
        whole = {key: value for key, value in whole.items() if value not in (_DEFAULTS.get(key), [], {})}
        if "inputs" in whole or "outputs" in whole:
            for key in STREAMS[1:]:
                if key in whole and not os.path.isabs(whole[key]):
                    _inside(whole[key])
            _check_reads_elsewhere(whole)
    return whole


def _check_reads_elsewhere(spec: Spec) -> None:
    for path in (one for one in spec.get("reads", ()) if "command" in spec and not one.startswith(("/", "~"))):
        raise BadInput(
            f"reads: a job with inputs or outputs runs in a folder of its own, so {path!r} would be looked for there. "
            "List it under inputs instead, or give its absolute path"
        )


def check_params(params: Any) -> Spec:
    """Parameters only label a job. They are stored as text, as those of a sweep are."""
    if params is None:
        return {}
    if not isinstance(params, Mapping):
        raise BadInput(f'params: expected a map such as {{"rate": 0.1}}, got {type(params).__name__}')
    try:
        return {"params": [(_name(name), _text(str(value))) for name, value in params.items()]} if params else {}
    except BadInput as error:
        raise BadInput(f"params: {error}") from None


def _check_retry_on(spec: Spec) -> None:
    if not spec.get("retries"):
        raise BadInput("retry_on limits the retries, and there are none; add some, as in --retries 3")
    for name in (one for one in spec["retry_on"] if isinstance(one, str) and "call" not in spec):
        raise BadInput(f"retry_on: {name!r} is no exit code, and only a Python call has exceptions")


def _causes(value: Any) -> list[int | str]:
    """Returns exit codes, and the names of exception classes."""
    items = value if isinstance(value, list | tuple | set | frozenset | range) else [value]
    words = (one for item in items for one in (item.split(",") if isinstance(item, str) else [item]))
    return sorted(set(map(_cause, words)), key=str)


def _cause(value: Any) -> int | str:
    if isinstance(value, type) and issubclass(value, BaseException):
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, str) and all(part.isidentifier() for part in value.strip().split(".")):
        return value.strip()
    return _whole("retry_on", 1, 255)(value)


def _text(value: Any) -> str:
    if type(value) is str and value.isascii() and "\0" not in value and len(value) <= limits.COMMAND_BYTES:
        return value
    if type(value) is not str:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(value, str):
            raise BadInput(f"expected text, got {type(value).__name__}" + _quote_it(value))
    if "\0" in value:
        raise BadInput("it holds a NUL character; a file saved as UTF-16 has those, so save it as UTF-8")
    try:
        size = len(value.encode(errors="surrogateescape"))
    except UnicodeEncodeError:
        raise BadInput("it holds half of a surrogate pair, which is no character") from None
    if size > limits.COMMAND_BYTES:
        raise BadInput("it is longer than the 128K that Linux allows; put the text in a file")
    return str(value)


def _quote_it(value: Any) -> str:
    return f'; write "{value}"' if type(value) in (int, float) and abs(value) < 1e30 else ""


def _path(value: Any) -> str:
    if not (text := _text(value)):
        raise BadInput("it is empty")
    return text


def _each(check: Callable[[Any], str]) -> Callable[[Any], list[str]]:
    return lambda value: [check(item) for item in (value if isinstance(value, list | tuple) else [value])]


def _command(value: Any) -> str | list[str]:
    command = list(map(_text, value)) if isinstance(value, (list, tuple)) else _text(value)
    if not (command and command[0] if isinstance(command, list) else command.strip()):
        raise BadInput("it is empty")
    if isinstance(command, list):
        if len(command[0]) > _NAME_MAX // 4:  # A character may take four bytes.
            _check_file_name(command[0])
        # Each argument also takes its NUL and a pointer.
        if len(command) > 1000 and sum(len(os.fsencode(word)) + 9 for word in command) > limits.ARGUMENTS_BYTES:
            raise BadInput(
                f"its {len(command):,} arguments take more than the 2M that Linux allows; list them in a file"
            )
    return command


def _check_file_name(path: str) -> None:
    encoded = os.fsencode(path)
    if len(encoded) > _PATH_MAX or max(map(len, encoded.split(b"/"))) > _NAME_MAX:
        raise BadInput(f"{path[:40]!r}... is longer than Linux allows a path to be, or a file's name in it")


def _folder(value: Any) -> str:
    if len(path := _path(value)) > _NAME_MAX // 4:
        _check_file_name(path)
    return path


def _name(value: Any, most: int = limits.NAME_BYTES) -> str:
    name = str(value) if type(value) is int and abs(value) < 1e30 else _text(value)
    if not name or _UNFIT_FOR_NAME.search(name) or len(name.encode()) > most:
        raise BadInput(f"{name[:60]!r} must be 1 to {limits.NAME_BYTES} bytes of UTF-8, with no control character")
    return name


def _hosts(value: Any) -> list[str]:
    hosts = [host.strip() for text in _each(_name)(value) for host in text.split(",")]
    for host in (host for host in hosts if not re.fullmatch(r"\w[\w.-]*", host, re.ASCII)):
        raise BadInput(f"{host[:60]!r} is not a node's name; give each as `pilotq jobs` shows it")
    return hosts


def _environment(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise BadInput(f"expected a map of names to text, got {type(value).__name__}")
    env = {_text(name): _text(str(item) if type(item) is int else item) for name, item in value.items()}
    check_variables(env)
    for name, text in env.items():
        if len(name) + 4 * len(text) >= limits.COMMAND_BYTES:
            _text(f"{name}={text}")  # Linux's limit is for the two together.
    return env


def _whole(key: str, least: int, most: int) -> Callable[[Any], int]:
    def check(value: Any) -> int:
        # Data frames write whole numbers as 2.0.
        if isinstance(value, str | float) and re.fullmatch(r"\s*[+-]?\d{1,12}(\.0+)?\s*", str(value), re.ASCII):
            value = int(float(value))
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise BadInput(f"expected a whole number, got {value!r:.40}")
        check_range(key, max(min(int(value), 10**18), -(10**18)), least, most)
        return int(value)

    return check


def _number(value: Any) -> float:
    if isinstance(value, str) and re.fullmatch(r"\s*(\d{1,12}(\.\d{0,17})?|\.\d{1,17})\s*", value, re.ASCII):
        value = float(value)
    number: Any = value
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= number <= 1e12:
        raise BadInput(f"expected a number of at least 0, got {value!r:.40}")
    return float(value)


def _gpus(value: Any) -> float:
    gpus = _number(value)
    if gpus % 1 and not 0.001 <= gpus < 1:
        raise BadInput(f"expected a whole number, or a share of one GPU such as 0.25, got {value!r:.40}")
    check_range("gpus", tidy(gpus), 0, 1000)
    return tidy(math.floor(gpus * 1e4 + 1e-6) / 1e4)  # It is rounded down, so that six shares of 1/6 fit.


def _factor(value: Any) -> float:
    if not 1 < (factor := tidy(_number(value))) <= 100:
        raise BadInput(f"expected a factor above 1 and up to 100, such as 2, got {value!r:.40}")
    return factor


def _uses(value: Any) -> dict[str, float]:
    if not isinstance(value, Mapping):
        raise BadInput('expected a map of names to amounts, like {"abaqus": 1}')
    return {check_resource_name(_text(name)): tidy(_number(amount)) for name, amount in value.items()}


def _amount(key: str, parse: Callable[[str], float], least: float, most: float) -> Callable[[Any], float]:
    def check(value: Any) -> float:
        amount = parse(value) if isinstance(value, str) else value
        if isinstance(amount, bool) or not isinstance(amount, int | float) or not abs(amount) < 1e30:
            raise BadInput(f"expected a number or text with a unit, got {type(value).__name__}")
        check_range(key, amount, least, most)
        return math.ceil(amount) if key == "memory" or amount == int(amount) else float(amount)

    return check


def _stream(value: Any) -> str:
    for match in _PLACEHOLDER.finditer(path := _path(value)):
        if match[1] is not None and match[1] not in STREAM_FIELDS:
            raise unknown("placeholder", match[1], STREAM_FIELDS)
    return path


def _inside(value: Any) -> str:
    path = os.path.normpath(_path(value))
    if os.path.isabs(path) or path == "." or ".." in path.split("/"):
        raise BadInput(f"{path[:200]!r} is not inside the job's folder; give a relative path, and set cwd")
    return path


def _signal(value: Any) -> str:
    name = value.name if isinstance(value, signal.Signals) else "SIG" + _text(value).upper().removeprefix("SIG")
    if name not in signal.Signals.__members__ or name in ("SIGKILL", "SIGSTOP"):
        raise BadInput(f"{value!r:.40} is no signal that a job can catch; use one like USR1 or TERM")
    return name


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "command": _command,
    "name": _name,
    "after": _each(lambda value: _name(value, limits.NAME_BYTES + 101)),
    "after_any": _each(lambda value: _name(value, limits.NAME_BYTES + 101)),
    "cwd": _folder,
    "env": _environment,
    "cores": _whole("cores", 1, 100_000),
    "memory": _amount("memory", parse_size, 0, 1 << 49),
    "grow_memory": _factor,
    "gpus": _gpus,
    "uses": _uses,
    "nodes": _whole("nodes", 1, 100_000),
    "tasks": _whole("tasks", 1, 10_000_000),
    "time": _amount("time", parse_duration, 0, _LONGEST),
    "timeout": _amount("timeout", parse_duration, 0.001, _LONGEST),
    "priority": _whole("priority", -5, 5),
    "retries": _whole("retries", 0, 1000),
    "retry_on": _causes,
    "sites": _each(_name),
    "avoid": _hosts,
    **dict.fromkeys(STREAMS, _stream),
    "reads": _each(_path),
    "writes": _each(_path),
    "inputs": _each(_path),
    "outputs": _each(_inside),
    "checkpoint": _signal,
    "setup": _each(_path),
    "container": _path,
}
FIELDS = tuple(_CHECKS)
# These decide where and when a job runs, and have no bearing on its result.
RESOURCES = (
    *("cores", "memory", "gpus", "nodes", "time", "timeout", "priority", "retries", "sites", "uses"),
    *("grow_memory", "retry_on", "avoid"),
)
