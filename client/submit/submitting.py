"""Checks a user's jobs, and stores them as a batch."""

import contextlib
import json
import os
import re
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ...config.attributes import own_attributes, own_environment
from ...config.checks import check_label
from ...config.errors import BadInput
from ...config.jobs.fields import check_fields
from ...config.jobs.placement import ShapeClassifier
from ...config.site import Site
from ...config.units import parse_duration
from ...config.variables import without_private
from ...ledger.projects import refuse_other_project
from ...ledger.submitting.admission import Admitted, Terms, admit
from ...ledger.submitting.comparing import OnChange
from ...ledger.submitting.known import Stale
from ...ledger.submitting.spool import NewJob, Spool
from ...lrm.allocation.environment import without_batch_variables
from ...model import budget
from ...model.states import STARTED
from ...remote.errors import SiteError
from ..session import Session


class BatchOptions(NamedTuple):
    """What a submission sets for its whole batch, as the user gave it. None leaves a setting as it is."""

    max_fails: str | int | None = None
    max_running: str | int | None = None
    on_end: str | None = None
    max_core_hours: str | float | None = None
    max_gpu_hours: str | float | None = None
    on_stall: tuple[str | float, str] | None = None  # This has a duration and a command.


def batch_name(given: str | None, title: str, *, update: bool = False) -> str:
    if update and given is None:
        raise BadInput("--update needs the name of the batch to update; add --batch NAME")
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


def check_max_running(text: str | int) -> int:
    if not re.fullmatch(r"\d{1,9}", str(text).strip(), re.ASCII):
        raise BadInput(f"max-running: {str(text)[:40]!r} is not a number of jobs; give one like 3, or 0 for no limit")
    return int(text)


def check_budget(core_hours: str | float | None, gpu_hours: str | float | None) -> dict[str, float | None]:
    """Returns the caps that are given, as fields of a batch. `none` and infinity remove a cap."""
    caps: dict[str, float | None] = {}
    for field, given in zip(budget.FIELDS, (core_hours, gpu_hours), strict=True):
        text = str(given).strip().lower()
        if given is None:
            continue
        if text in ("none", "inf"):
            caps[field] = None
        elif re.fullmatch(r"(\d{1,12}\.?\d{0,20}|\.\d{1,20})(e-?\d{1,2})?", text, re.ASCII):
            caps[field] = float(text)
        else:
            option = field.replace("_", "-")
            raise BadInput(f"{option}: {text[:40]!r} is not a number of hours; give one like 5000 or 0.5, or none")
    return caps


def _stall_seconds(duration: str | float) -> float:
    try:
        seconds = parse_duration(duration) if isinstance(duration, str) else float(duration)
    except BadInput as error:
        raise BadInput(f"on-stall: {error}") from None
    if not 0 < seconds < 1e9:
        raise BadInput("on-stall: give a duration above zero and then a command, as in --on-stall 2h ./alert.sh")
    return seconds


def submit(
    connect: Callable[[], Session],
    sites: Mapping[str, Site],
    batch: str,
    new_jobs: Iterable[NewJob],
    *,
    export: bool = True,
    options: BatchOptions | None = None,
    on_change: OnChange = OnChange.REFUSE,
    dry_run: bool = False,
) -> Admitted:
    """Checks the jobs and stores them. `connect` is called after the check, so that bad input starts no server."""
    context = submitter_context(export=export)
    fields = batch_fields(options or BatchOptions(), context)
    with contextlib.closing(Spool(batch, new_jobs, ShapeClassifier(sites.values()))) as spool:
        session = connect()
        if "PILOTQ_JOB" in os.environ:  # It is a step of its campaign.
            context["by_job"] = fields["grown_by_jobs"] = 1
            on_change = OnChange.CATCH_UP if on_change is OnChange.REFUSE else on_change
        try:
            stale = session.with_retry(lambda: _stale(session, batch, spool, context, on_change))
            terms = Terms(on_change, stale, fields, session.project, dry_run)
            admitted = session.with_retry(lambda: admit(session.store, batch, spool, context, terms))
        except SiteError as error:
            raise BadInput(f"{error}. Nothing was stored. To go on without that look, add --keep-stale") from None
    warn_of_stale(session, admitted.stale)
    if batch == "last" and not admitted.known:
        session.warn("this batch is named `last`, so that word no longer stands for the newest batch")
    return admitted


def _stale(session: Session, batch: str, spool: Spool, context: dict[str, Any], on_change: OnChange) -> Stale:
    record = session.reader.batch(batch)
    if record:
        refuse_other_project(session.store, batch, record.project, session.project)
    has_started = record and any(record.counts[state] for state in STARTED)
    if on_change is OnChange.KEEP_STALE or not (has_started or spool.has_links):
        return Stale()
    from ..provenance.submitted import look_at_files

    return look_at_files(session, batch, record if has_started else None, spool, context, on_change)


def on_change_of(*, update: bool, keep_stale: bool) -> OnChange:
    if update and keep_stale:
        raise BadInput("--update runs stale jobs again, and --keep-stale keeps them; give only one of the two")
    return OnChange.UPDATE if update else OnChange.KEEP_STALE if keep_stale else OnChange.REFUSE


def warn_of_stale(session: Session, jobs: Sequence[str]) -> None:
    if jobs:
        others = f" and {len(jobs) - 1:,} more" if len(jobs) > 1 else ""
        session.warn(
            f"the result of {jobs[0]}{others} is stale, as the batch or glob that it runs after has gained or "
            "lost jobs since it was submitted. To bring it up to date, submit it again with --update"
        )


def batch_fields(options: BatchOptions, context: dict[str, Any]) -> dict[str, str | float | None]:
    """Checks the options, and returns them as the batch's record has them."""
    fields: dict[str, str | float | None] = {**check_budget(options.max_core_hours, options.max_gpu_hours)}
    if options.max_fails is not None:
        fields["max_fails"] = check_max_fails(options.max_fails)
    if options.max_running is not None:
        fields["max_running"] = check_max_running(options.max_running) or None
    if options.on_end is not None:
        fields["on_end"] = _hook(options.on_end, context)
    if options.on_stall is not None:
        if isinstance(options.on_stall, str) or len(options.on_stall) != 2:
            raise BadInput('on_stall takes a duration and a command, as in on_stall=("2h", "./alert.sh")')
        duration, command = options.on_stall
        fields |= {"stall_seconds": _stall_seconds(duration), "on_stall": _hook(command, context)}
    return fields


def _hook(line: str, context: dict[str, Any]) -> str | None:
    """An empty line removes the batch's command."""
    if not isinstance(line, str):
        raise BadInput(f"the command of on_end or on_stall must be a line for the shell, and is {line!r}")
    if not line.strip():
        return None
    command = check_fields({"command": line})["command"]
    return json.dumps({"command": command, "context": context, "token": secrets.token_hex(3)})
