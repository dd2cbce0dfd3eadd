"""What a running job uses at this moment."""

from enum import StrEnum
from typing import NamedTuple


class Doing(StrEnum):
    COMPUTING = "computing"
    IDLE = "idle"
    WAITING_FOR_DISK = "waiting for a disk"


class UsageNow(NamedTuple):
    """None stands for what can't be told. The names are those of `jobs --json`."""

    cpu_now: float | None = None  # It has kept so many cores busy in the last seconds.
    rss_now: int | None = None
    gpu_now: float | None = None  # It keeps so many GPUs busy.
    gpu_memory_now: int | None = None
    silent_for: float | None = None
    doing: str | None = None  # This is one of `Doing`.
