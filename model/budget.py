"""A batch's caps on the core-hours and GPU-hours of its jobs."""

from typing import NamedTuple

KINDS = ("core", "gpu")
FIELDS = tuple(f"max_{kind}_hours" for kind in KINDS)  # A batch's record has its caps under these names.


class Budget(NamedTuple):
    kind: str
    hours: float
    used_seconds: float  # This counts the runs that are over.

    @property
    def seconds_left(self) -> float:
        return self.hours * 3600 - self.used_seconds


def format_hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 1000 else f"{hours:.4g}"
