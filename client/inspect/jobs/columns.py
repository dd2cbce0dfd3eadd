"""The columns that jobs are selected and sorted by, and how their values compare. It does no I/O."""

import functools
import json
import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ....model.records import JSON_FIELDS, JobRecord, run_length
from ....model.states import SHOWN_STATES, UNFINISHED, JobState, shown_state
from . import cause_keys

ABSENT: Any = object()  # This is the value of a job that lacks the column.
_DIGITS = re.compile(r"\d{1,18}")
_PREFIXES = ("job", "progress", "result", "param")
_SHORT_NAMES = {"exit": "exit_code", "starts": "attempts", "ran": "elapsed"}


class Column(NamedTuple):
    fields: tuple[str, ...]  # These are the ledger's fields that its value comes from.
    value: Callable[..., Any]  # It takes the time, the job's id, and then those fields. A missing field is false.


def _text(_now: float, _id: str, text: str | None) -> str | None:
    return sys.intern(text) if text else None


def _elapsed(now: float, _id: str, state: str, started: str | None, ended: str | None) -> float | None:
    return run_length(state, started, ended, now)


def _ended(_now: float, _id: str, state: str, at: str | None) -> float | None:
    return float(at) if at and state not in UNFINISHED else None


ID = Column((), lambda _now, job_id: job_id)
STATE = Column(("state",), _text)
EXIT_CODE = Column(("exit_code",), lambda _now, _id, code: int(float(code)) if code else None)
FAILURE = Column(cause_keys.FAILURE_FIELDS, lambda _now, _id, *fields: cause_keys.of_failure(*fields))
SHAPE = Column(("shape",), lambda _now, _id, shape: cause_keys.of_shape(shape or ""))
REASON_AND_STDERR = Column(("reason", "stderr"), lambda _now, _id, *texts: "\n".join(filter(None, texts)))
# These need only a few of a job's fields, which makes them quick in a batch of millions.
_OF_JOB = {
    "name": Column((), lambda _now, job_id: job_id.partition("/")[2]),
    "state": STATE,
    "exit_code": EXIT_CODE,
    "attempts": Column(("attempts",), lambda _now, _id, count: int(count or 0)),
    "host": Column(("host",), _text),
    "reason": Column(("reason",), _text),
    "elapsed": Column(("state", "started", "ended"), _elapsed),
    "ended": Column(("state", "ended"), _ended),
}


_JOB_NAMES = list(JobRecord("b/j", {"state": JobState.READY}).to_json())
_JOB_KEYS = {*_SHORT_NAMES, *_JOB_NAMES, *(f"job_{name}" for name in _JOB_NAMES)}


def job_field(name: str) -> str | None:
    """Returns the field of a job's JSON that a column's name can stand for."""
    key = column_key(name).removeprefix("job.").removeprefix("job_")
    return _SHORT_NAMES.get(key, key) if key in _JOB_KEYS else None


@functools.lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    return " ".join(name.split()).casefold()


@functools.lru_cache(maxsize=256)
def column(name: str) -> Column:
    key = column_key(name)
    prefix, _, field = key.partition(".")
    if prefix == "job" and (quick := _OF_JOB.get(_SHORT_NAMES.get(field, field))):
        return quick
    if prefix != "job" and key not in _JOB_KEYS:
        return Column(("state", "spec", "result", "progress"), functools.partial(_own_value, key))

    def value(now: float, job_id: str, *values: str | None) -> Any:
        fields = {field: text for field, text in zip(JSON_FIELDS, values, strict=True) if text}
        return value_in(JobRecord(job_id, fields).to_json(now), key) if fields else ABSENT

    return Column(JSON_FIELDS, value)


def _own_value(key: str, _now: float, _id: str, state: str, spec: str, result: str, progress: str) -> Any:
    """Reads a parameter or a result without making all of the job's JSON, which takes several times as long."""
    if not state:
        return ABSENT
    params = dict(json.loads(spec).get("params", ())) if spec and '"params"' in spec else {}
    value = json.loads(result) if result else None
    return value_in({"params": params, "result": value, "progress": json.loads(progress) if progress else value}, key)


def value_in(row: Mapping[str, Any], key: str) -> Any:
    """Takes a job's JSON. A parameter hides a result or a field of the same name, which keep a longer name."""
    for prefix, values in reversed(_parts(row)):
        for name, value in values.items():
            if key in (own := column_key(name), f"{prefix}_{own}", f"{prefix}.{own}"):
                return value
    short = key.removeprefix("job.")
    return row[_SHORT_NAMES[short]] if short in _SHORT_NAMES else ABSENT


def names_in(row: Mapping[str, Any]) -> list[str]:
    return [column_key(name) for _, values in _parts(row) for name in values]


def _parts(row: Mapping[str, Any]) -> list[tuple[str, Mapping[str, Any]]]:
    values: list[Any] = [row[name] if isinstance(row[name], dict) else {} for name in ("progress", "result")]
    return list(zip(_PREFIXES, (row, *values, row["params"]), strict=True))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None or value is ABSENT else json.dumps(value)


def as_number(value: Any) -> float | None:
    """A number counts as one also if it is written as text."""
    return value if type(value) in (int, float) else _number(value) if type(value) is str else None


def equals(value: Any, wanted: str) -> bool:
    """A table's cell is compared as text, as 007 and 7 may be two samples."""
    if type(value) in (int, float):
        return bool(value == _number(wanted))
    return value is not ABSENT and as_text(value).strip() == wanted.strip()


def sorted_order(count: int, sort: Sequence[str], columns: Sequence[Sequence[Any]]) -> list[int]:
    """Returns the positions of so many jobs in sorted order. Each entry of `sort` has its values in `columns`.

    In either direction, numbers come before text, and jobs that lack a value come last. Equal ones keep their order.
    """
    order = list(range(count))
    for entry, values in reversed(list(zip(sort, columns, strict=True))):
        is_state = column_key(entry.removeprefix("-")) == "job.state"
        keys = [_STATE_ORDER.get(value) for value in values] if is_state else list(map(_sort_key, values))
        numbers = [position for position in order if isinstance(keys[position], int | float)]
        texts = [position for position in order if isinstance(keys[position], str)]
        for part in (numbers, texts):
            part.sort(key=keys.__getitem__, reverse=entry.startswith("-"))  # type: ignore[arg-type]
        order = [*numbers, *texts, *(position for position in order if keys[position] is None)]
    return order


_STATE_ORDER: dict[str, Any] = {state.value: SHOWN_STATES.index(shown_state(state)) for state in JobState}


def _sort_key(value: Any) -> float | str | None:
    """A number counts as one also if it is written as text. In text, s2 comes before s10."""
    if type(value) in (int, float):
        return value  # type: ignore[no-any-return]
    if not (text := as_text(value)):
        return None
    number = _number(text) if not text[0].isalpha() else None
    return _DIGITS.sub(lambda digits: digits[0].zfill(18), text) if number is None else number


def _number(text: str) -> float | None:
    try:
        number = int(text) if text.isdecimal() else float(text)
    except ValueError:
        return None
    return number if type(number) is int or math.isfinite(number) else None
