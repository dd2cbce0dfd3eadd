"""Checks a user's jobs, and stores them as a batch."""

import contextlib
import os
import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ...config.attributes import own_attributes, own_environment
from ...config.checks import check_label
from ...config.errors import BadInput
from ...config.jobs.placement import ShapeClassifier
from ...config.site import Site
from ...config.variables import without_private
from ...ledger.admission import admit
from ...ledger.spool import NewJob, Spool
from ...lrm.allocation.environment import without_batch_variables
from ..session import Session


class Submitted(NamedTuple):
    batch: str
    new: int
    known: int


def batch_name(given: str | None, title: str) -> str:
    if given is not None:
        return check_label("batch", given)
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", title).strip("-")[:40]
    return f"{stem or 'batch'}-{secrets.token_hex(3)}"


def submitter_context(*, export: bool) -> dict[str, Any]:
    try:
        context: dict[str, Any] = {"cwd": os.getcwd()}
    except FileNotFoundError:
        raise BadInput("the current folder has been removed; go to one that exists") from None
    context |= own_attributes() | {"host": os.uname().nodename}
    with contextlib.suppress(OSError):  # The shell's name for the folder may go through a link.
        if (
            (named := os.environ.get("PWD", "")) != context["cwd"]
            and named.startswith("/")
            and os.path.samefile(named, ".")
        ):
            context["pwd"] = named
    return context | ({"env": without_private(without_batch_variables(own_environment()))} if export else {})


def check_max_fails(text: str | int | None) -> str | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,9})|(\d{1,3}(?:\.\d{1,6})?)%", str(text).strip(), re.ASCII)
    if not match or not 0 < float(match[1] or match[2]) <= (1e9 if match[1] else 100):
        raise BadInput(f"max-fails: {str(text)[:40]!r} is neither a count of at least 1 nor a share like 5%")
    return match[0]


def submit(
    connect: Callable[[], Session],
    sites: Mapping[str, Site],
    batch: str,
    new_jobs: Iterable[NewJob],
    *,
    export: bool = True,
    max_fails: str | int | None = None,
) -> Submitted:
    """Checks the jobs and stores them. `connect` is called after the check, so that bad input starts no server."""
    context, limit = submitter_context(export=export), check_max_fails(max_fails)
    with contextlib.closing(Spool(batch, new_jobs, ShapeClassifier(sites.values()))) as spool:
        session = connect()
        admitted = session.with_retry(lambda: admit(session.store, batch, spool, context, max_fails=limit))
    return Submitted(batch, *admitted)
