"""Reads the earliest time at which a script's job may start. It is local time, and the result is epoch seconds."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

from ...config.errors import BadInput

_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_NAMED = {"midnight": "00:00", "elevenses": "11:00", "noon": "12:00", "fika": "15:00", "teatime": "16:00"}
_OFFSET = re.compile(r"now(?:([+-]\d{1,9})(?:(second|minute|hour|day|week)s?)?)?")
_MOMENT = re.compile(
    r"(?:(?P<word>today|tomorrow)|(?P<iso>\d{4}-\d\d-\d\d)|(?P<month>\d\d)[/.]?(?P<day>\d\d)(?:[/.]?(?P<year>\d\d))?)?"
    r"[t -]?(?:(?P<clock>\d\d?:\d\d(?::\d\d)?) ?(?P<half>am|pm)?)?"
)


def slurm_start(text: str, now: float) -> float:
    """Reads a value of --begin, such as `now+1hour`, `16:00` or `2027-01-20T12:34`."""
    words = text.lower()
    if offset := _OFFSET.fullmatch(words):
        return now + int(offset[1] or 0) * _UNITS[offset[2] or "second"]
    found = _MOMENT.fullmatch(_NAMED.get(words, words))
    if not found or not (found["clock"] or found["word"] or found["iso"] or found["month"]):
        raise _unreadable(text, "now+2hours, 16:00 or 2027-01-20T12:34")
    hour, minute, second = [*map(int, (found["clock"] or "0:0").split(":")), 0][:3]
    hour = hour % 12 + 12 * (found["half"] == "pm") if found["half"] else hour
    date: list[int] = []
    if found["word"]:
        date = list((datetime.fromtimestamp(now) + timedelta(days=found["word"] == "tomorrow")).timetuple()[:3])
    elif found["iso"]:
        date = list(map(int, found["iso"].split("-")))
    elif found["month"]:
        date = [*([2000 + int(found["year"])] if found["year"] else []), int(found["month"]), int(found["day"])]
    return _next([*date, hour, minute], second, now, text)


def qsub_start(text: str, now: float) -> float:
    """Reads `[[[[CC]YY]MM]DD]hhmm[.SS]`."""
    if not (found := re.fullmatch(r"((?:\d\d){2,6})(?:\.(\d\d))?", text, re.ASCII)):
        raise _unreadable(text, "1600 or 202701201234")
    fields = [int(pair) for pair in re.findall("..", found[1])]
    if len(fields) > 4:
        fields[:-4] = [fields[-5] + (100 * fields[0] if len(fields) > 5 else 2000)]
    return _next(fields, int(found[2] or 0), now, text)


def bsub_start(text: str, now: float) -> float:
    """Reads `[[[year:]month:]day:]hour:minute`."""
    if not re.fullmatch(r"\d{1,4}(:\d\d?){1,4}", text, re.ASCII):
        raise _unreadable(text, "16:00 or 1:20:12:34")
    return _next([int(part) for part in text.split(":")], 0, now, text)


def _next(fields: Sequence[int], second: int, now: float, text: str) -> float:
    """`fields` are the last of year, month, day, hour and minute. With fewer than five, it is the next such time."""
    today = datetime.fromtimestamp(now)
    for days in range(4 * 366 if len(fields) < 5 else 1):
        year, month, day, hour, minute = [*(today + timedelta(days)).timetuple()[: 5 - len(fields)], *fields]
        try:
            moment = datetime(year, month, day, hour, minute, second).timestamp()
        except (ValueError, OverflowError):
            continue
        if moment >= now or len(fields) == 5:
            return moment
    raise BadInput(f"Invalid begin time {text[:40]!r}: there is no such date or time")


def _unreadable(text: str, examples: str) -> BadInput:
    return BadInput(f"Invalid begin time {text[:40]!r}; write it like {examples}")
