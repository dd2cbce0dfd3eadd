"""The files that a job names for stdin, stdout and stderr."""

import os
from typing import Any

from ...config.jobs.streams import STREAMS, stream_path
from ..run import Run

_TAIL_BYTES = 800


def open_redirects(run: Run) -> dict[int, int]:
    """An open file for each stream that has one, by the stream's number. Paths start at the current folder."""
    spec: dict[str, Any] = run.grant.spec
    opened: dict[int, int] = {}
    try:
        for number, stream in enumerate(STREAMS):
            if stream == "stderr" and 1 in opened and spec.get("stderr") == spec["stdout"]:
                opened[number] = os.dup(opened[1])
            elif stream in spec:
                opened[number] = _open(
                    _path(run, stream), number, resumes=run.shape.checkpoint and run.grant.attempt > 1
                )
    except OSError:
        for descriptor in opened.values():
            os.close(descriptor)
        raise
    return opened


def stderr_tail(run: Run, folder: str) -> bytes:
    path = os.path.join(folder, _path(run, "stderr"))
    try:
        if not os.path.isfile(path):
            return b""
        with open(path, "rb") as file:
            file.seek(max(os.path.getsize(path) - _TAIL_BYTES, 0))
            return file.read(_TAIL_BYTES)
    except OSError:
        return b""


def _path(run: Run, stream: str) -> str:
    return stream_path(run.grant.spec[stream], run.grant.id, run.grant.attempt)


def _open(path: str, number: int, *, resumes: bool) -> int:
    flags = os.O_RDONLY
    if number:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if resumes else os.O_TRUNC)
    descriptor = os.open(path, flags | os.O_NONBLOCK, 0o666)  # opening a named pipe must not hang the agent
    os.set_blocking(descriptor, True)
    return descriptor
