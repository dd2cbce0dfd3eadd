"""Reads and writes the file of --joblog, in GNU parallel's format."""

import os
import re
from typing import BinaryIO

from ...config.errors import BadInput
from ...model.reasons import Why
from ...model.records import JobRecord
from ...model.states import JobState

_HEADER = b"Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand\n"
_ROW = re.compile(rb"(\d+)(?:\t[^\t]*){5}\t(-?\d+)\t(\d+)\t")


def logged_jobs(path: str, *, with_failed: bool) -> set[int]:
    """Returns the numbers of the jobs that need not run again."""
    numbers = set()
    try:
        with open(path.removeprefix("+"), "rb") as file:
            for position, line in enumerate(file, 1):
                if row := _ROW.match(line):
                    numbers |= {int(row[1])} if with_failed or not (int(row[2]) or int(row[3])) else set()
                elif line.strip() and b"Seq\tHost\t" not in line and line.endswith(b"\n"):
                    raise BadInput(f"{path}, line {position}: this is not a line of a job log; name another file")
    except FileNotFoundError:
        pass
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    return numbers


def open_log(path: str) -> BinaryIO:
    """It is not yet emptied, so that a submission that is refused leaves an earlier log as it was."""
    try:
        return open(path.removeprefix("+"), "ab", buffering=0)
    except OSError as error:
        raise BadInput(f"--joblog {path}: {error.strerror}") from None


def begin(log: BinaryIO, *, keep: bool) -> None:
    if not keep and os.path.isfile(log.name):
        log.truncate(0)
    if not os.fstat(log.fileno()).st_size:
        log.write(_HEADER)


def ending(job: JobRecord) -> tuple[int, int]:
    """Returns the exit value and the signal. The value is -1 for a job that did not end by itself."""
    reason = job.reason
    if job.state is JobState.DONE:
        return 0, 0
    if reason and reason.code is Why.SIGNALLED:
        return 0, int(reason.fields["number"])
    if reason and reason.code is Why.EXITED:
        return int(reason.fields["status"]), 0
    return -1, 15 if "started" in job.fields else 0


def row(job: JobRecord, received: int) -> bytes:
    fields = job.fields
    started, ended = (float(fields.get(name, fields.get("ended", 0))) for name in ("started", "ended"))
    cells = (job.id.partition("/")[2], fields.get("host", ":"), f"{started:.3f}", f"{ended - started:10.3f}", 0)
    command = job.spec["command"].replace("\n", "\0")
    return os.fsencode("\t".join(map(str, (*cells, received, *ending(job), command))) + "\n")
