"""Formats durations, sizes and counts as text."""

from collections.abc import Mapping

from .states import shown_counts

_PREFIXES = "KMGT"


def format_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{round(seconds, 2):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return "".join(f"{count}{unit}" for count, unit in ((hours, "h"), (minutes, "m"), (rest, "s")) if count)


def format_time_left(seconds: float) -> str:
    """An estimate is given in whole seconds, and past ten minutes in whole minutes."""
    step = 60 if seconds > 600 else 1
    return format_duration(max(round(seconds / step), 1) * step)


def format_size(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, len(_PREFIXES))
    return f"{round(size / (1 << 10 * power), 2):g}{('B' + _PREFIXES)[power]}"


def counted(count: float, noun: str) -> str:
    """Returns a count with its noun, such as `1 node` or `1,200 nodes`."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def tally(counts: Mapping[str, int]) -> str:
    """Returns counts of jobs by the states that people see, such as `3 pending, 1 running`."""
    return ", ".join(f"{count:,} {state}" for state, count in shown_counts(counts).items() if count) or "no jobs"


def declared_name(name: str) -> str:
    """Returns the name that a site or a pool has in its project's settings. The ledger may add `@NUMBER`."""
    return name.partition("@")[0]
