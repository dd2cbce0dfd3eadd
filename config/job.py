"""A job, as Python programs write it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from .jobs.fields import Spec, check_fields, check_params, completed

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Job:
    """One command. A list is executed as it is, and a string goes to the shell.

    A number is seconds or bytes; text takes a unit, as in "5m" and "8G". A bad field raises `BadInput` at once.
    """

    command: Sequence[Path] | str
    _: KW_ONLY
    name: str | None = None
    after: Sequence[str] = ()
    cwd: Path | None = None
    env: Mapping[str, str] | None = None
    cores: int = 1
    memory: int | str | None = None
    gpus: float = 0
    nodes: int = 1
    time: float | str | None = None
    timeout: float | str | None = None
    priority: int = 0
    retries: int = 0
    sites: Sequence[str] = ()
    stdin: Path | None = None
    stdout: Path | None = None
    stderr: Path | None = None
    inputs: Sequence[Path] = ()
    outputs: Sequence[Path] = ()
    checkpoint: str | None = None
    tasks: int | None = None
    after_any: Sequence[str] = ()
    uses: Mapping[str, float] | None = None
    grow_memory: float | None = None
    setup: Sequence[str] | str = ()
    container: Path | None = None
    reads: Sequence[Path] = ()
    writes: Sequence[Path] = ()
    retry_on: Sequence[int] | int = ()
    avoid: Sequence[str] = ()
    params: Mapping[str, object] | None = None

    def __post_init__(self) -> None:
        spec_of(self)


def spec_of(job: Job) -> Spec:
    fields = {key: value for key, value in vars(job).items() if key != "params" and value != ()}
    return completed(check_fields(fields), {}) | check_params(job.params)
