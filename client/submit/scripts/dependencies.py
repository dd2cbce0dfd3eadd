"""Finds the jobs or batches that a script's dependency names."""

import re

from ....batch_scripts.directives.request import Dependency, Wait
from ....config.errors import BadInput
from ....model.states import UNFINISHED
from ...session import Session
from ..submitting import batch_name
from . import entries


def resolve(session: Session, own_batch: str, dependency: Dependency, name: str) -> list[str]:
    """A number is an id that the shims gave. A name is a batch, or the name of a script that made one."""
    if dependency.wait is Wait.SAME_NAME:
        jobs = entries.script_jobs(session.store, None, lambda entry: entry.name == name)
        unfinished = [job.record.id for job in jobs if job.record.state in UNFINISHED]
        return unfinished + [batch for batch in _batches_of(session, name) if batch != own_batch]
    target, suffix = dependency.target, "" if dependency.array_index is None else f"/{dependency.array_index}"
    if re.fullmatch(r"\d{1,10}", target, re.ASCII):
        for _, job, record in entries.script_jobs(session.store, [int(target)]):
            if int(target) == job.script_id and job.array_index is not None:
                return [record.batch + suffix]
            if int(target) == job.id:
                return [record.id]
    if batches := [target] if session.reader.batch(target) else _batches_of(session, target):
        return [batches[-1] + suffix]
    raise BadInput(
        f"Job dependency problem: {target[:60]!r} is no job or batch of pilotq's, and only those can be waited for"
    )


def _batches_of(session: Session, name: str) -> list[str]:
    """Returns the batches that got their name from a script of this name, oldest first."""
    stem = batch_name(None, name).rpartition("-")[0]
    return [batch.name for batch in session.batches()[0] if re.fullmatch(rf"{stem}-[0-9a-f]{{6}}", batch.name)]
