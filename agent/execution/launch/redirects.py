"""The files that a job names for stdin, stdout and stderr."""

import os

from ....config.jobs.streams import STREAMS, appends, stream_path
from ...run import Run

_TAIL_BYTES = 800


def redirects_of(run: Run, host: str) -> list[tuple[int, bytes | None, int]]:
    """Returns the number, path and flags of each stream that has a file. A path of None stands for stdout's file."""
    if run.grant.spec.keys().isdisjoint(STREAMS):
        return []
    spec = run.grant.spec
    adds = appends(spec) or (run.shape.checkpoint and run.grant.attempt > 1)
    # sbatch appends too, so that two writers of one file don't overwrite each other.
    writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if adds else os.O_TRUNC)
    return [
        (
            number,
            None
            if stream == "stderr" and spec[stream] == spec.get("stdout")
            else os.fsencode(_path(run, stream, host)),
            writing if number else os.O_RDONLY,
        )
        for number, stream in enumerate(STREAMS)
        if stream in spec
    ]


def stderr_tail(run: Run, folder: str, host: str) -> bytes:
    path = os.path.join(folder, _path(run, "stderr", host))
    try:
        if not os.path.isfile(path):
            return b""
        with open(path, "rb") as file:
            file.seek(max(os.path.getsize(path) - _TAIL_BYTES, 0))
            return file.read(_TAIL_BYTES)
    except OSError:
        return b""


def _path(run: Run, stream: str, host: str) -> str:
    return stream_path(run.grant.spec[stream], run.grant.id, run.grant.attempt, host)
