"""Cancels, retries, changes and forgets jobs, and pauses batches. Each change takes effect whole or not at all."""

import contextlib
import functools
import json
import math
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from ...calls.files import call_folders
from ...config.errors import BadInput, unknown
from ...config.jobs.fields import Spec, check_fields, completed
from ...config.jobs.placement import ShapeClassifier
from ...ledger.history import History
from ...ledger.reader import PAGE
from ...ledger.submitting.comparing import OnChange
from ...ledger.submitting.dependencies.format1 import restore_links
from ...ledger.submitting.dependencies.graph import Graph
from ...ledger.submitting.dependencies.resolving import Dependencies
from ...ledger.submitting.editing import edit_jobs
from ...ledger.submitting.spool import Spool
from ...ledger.submitting.submission import Edit, JobEdit, Submission
from ...model.records import BatchRecord, JobRecord
from ...model.shape import parse_shape, short_name
from ...model.states import STARTED, UNFINISHED, UNSUCCESSFUL, JobState, Reach
from ...model.text import counted
from ...scheduler.hooks import remove_hook_logs
from ..inspect.jobs.listing import Selected, Target
from ..inspect.jobs.selection import Selection
from ..session import Session
from ..submit.submitting import warn_of_stale

NOT_STARTED = (JobState.WAITING, JobState.READY, JobState.QUEUED, JobState.SKIPPED)
ENDED = (JobState.DONE, *UNSUCCESSFUL)
ALL = Selection()

_CLAIM_SECONDS = 3.0  # An agent starts a job that it has claimed within a second, or gives it back.


def cancel(session: Session, target: Target, selection: Selection = ALL) -> int:
    if not selection:
        editor = session.editor
        return editor.cancel_jobs([target.id]) if isinstance(target, JobRecord) else editor.cancel_batch(target.name)
    with _editing(session, target, selection, UNFINISHED) as (submission, jobs):
        submission.add_edits(Edit.CANCEL, (JobEdit(job.id, _generation(job)) for job in jobs))
        submission.seal()
        return submission.edited()


def send_signal(session: Session, target: Target, selection: Selection, number: int) -> int:
    """Returns how many of the jobs were running."""
    _refuse_states(selection, [JobState.RUNNING], "only a running job can get a signal")
    ids = [job.id for job in Selected(session, target, selection, [JobState.RUNNING])]
    pages = (ids[start : start + PAGE] for start in range(0, len(ids), PAGE))
    return sum(session.editor.signal_jobs(page, number, Reach.ALL) for page in pages)


class Retried(NamedTuple):
    jobs: int  # This counts those that run after the selected ones too.
    ids: list[str]


def resume_cancelled(session: Session, batch: BatchRecord) -> int:
    """Call it after submitting to the batch again, which has already dealt with what is stale."""
    return retry(session, batch, Selection([JobState.CANCELLED]), {}, on_change=OnChange.KEEP_STALE).jobs


def retry(
    session: Session,
    target: Target,
    selection: Selection,
    fields: Spec,
    *,
    kill: bool = False,
    on_change: OnChange = OnChange.REFUSE,
    dry_run: bool = False,
) -> Retried:
    """Runs jobs again. `kill` adds running ones. With `dry_run`, it only returns those that would run."""
    from ..provenance.staleness import Staleness
    from .prerequisites import prerequisites

    running = (JobState.RUNNING,) if kill else ()
    advice = "retry is for jobs that have ended, and with --kill for running ones; for others use `pilotq change`"
    _refuse_states(selection, (*ENDED, *running), advice)
    _refuse_unknown_hosts(session, target, fields)
    session.editor.finish_deferred_steps()
    restore_links(session.store)
    shapes, retried, with_parents = _Shapes(session, target), dict[str, None](), list[str]()
    updates_all = on_change is OnChange.UPDATE and isinstance(target, BatchRecord) and not selection
    if selection.stale and on_change is OnChange.REFUSE:
        on_change = OnChange.UPDATE
    # A skipped job never ran with its resources, so it keeps them unless the user selected it explicitly.
    is_explicit = isinstance(target, JobRecord) or selection.job_states == {JobState.SKIPPED}
    with _editing(session, target, selection, (*UNSUCCESSFUL, *running)) as (submission, jobs):

        def edits() -> Iterator[JobEdit]:
            for job in jobs:
                if job.state is not JobState.SKIPPED:
                    retried[job.id] = None
                if "links" in job.fields:
                    with_parents.append(job.id)
                if job.state is not JobState.SKIPPED or is_explicit:
                    yield _with_resources(job, fields, shapes)._replace(ticket=int(job.fields.get("ticket", 0)))

        submission.add_edits(Edit.RESTART if kill else Edit.RETRY, edits())
        graph, staleness = Graph(), Staleness(session)
        stale = staleness.reasons(jobs.batch) if updates_all else {}
        first = prerequisites(
            submission, graph, staleness, on_change, retried=retried, stale=stale, with_parents=with_parents
        )
        retried |= dict.fromkeys(first)
        if dry_run:
            retried |= dict.fromkeys(graph.stored_jobs_below(retried, (*STARTED, JobState.SKIPPED)))
            return Retried(len(retried), list(retried))
        submission.rerun_jobs(first)
        batches = {jobs.batch, *(job.partition("/")[0] for job in graph.stored_jobs_below(retried, [JobState.SKIPPED]))}
        skipped = _skipped_in(session, batches)
        retried |= dict.fromkeys(graph.stored_jobs_below(retried, STARTED))
        with contextlib.closing(Spool(jobs.batch, (), shapes.classifier)) as nothing:
            shrunk = Dependencies(submission, nothing, (), update=False).shrunk()
        warn_of_stale(session, [job for job in shrunk if job in retried])
        submission.seal(resume=True)
    session.editor.finish_deferred_steps()
    return Retried(len(retried) + max(skipped - _skipped_in(session, batches), 0), list(retried))


def _skipped_in(session: Session, batches: Iterable[str]) -> int:
    return sum(batch.counts[JobState.SKIPPED] for batch in filter(None, map(session.reader.batch, batches)))


def change(
    session: Session,
    target: Target,
    selection: Selection,
    resources: Spec,
    max_running: int | None,
    caps: Mapping[str, float | None],
) -> int:
    """Gives other resources to jobs that have not started, and returns how many there were."""
    limits = {**caps} if max_running is None else {"max_running": max_running or None, **caps}
    if not (resources or limits):
        raise BadInput("say what to change, as in --priority 1, --memory 8G or --max-running 10")
    if limits and (selection or isinstance(target, JobRecord)):
        option = next(iter(limits)).replace("_", "-")
        raise BadInput(f"--{option} is for a whole batch; set it with a command of its own, without selectors")
    count = _change_jobs(session, target, selection, resources) if resources else 0
    if limits and isinstance(target, BatchRecord):
        session.editor.set_limits(target.name, limits)
    batch = session.batch(target.batch if isinstance(target, JobRecord) else target.name)
    if count and batch.spent_budget:  # The changed jobs may fit. If not, it pauses again with their figures.
        session.editor.resume(batch.name)
    return count


def _change_jobs(session: Session, target: Target, selection: Selection, resources: Spec) -> int:
    _refuse_states(selection, NOT_STARTED, "change is for jobs that have not started; for others use `pilotq retry`")
    shapes = _Shapes(session, target)
    with _editing(session, target, selection, NOT_STARTED) as (submission, jobs):
        submission.add_edits(Edit.CHANGE, (_with_resources(job, resources, shapes) for job in jobs))
        submission.seal()
        count = submission.edited()
    # The jobs that agents had claimed were passed over. Those that come back unstarted must not keep the old values.
    if claimed := _claimed(session, jobs.batch):
        _wait(lambda: claimed.isdisjoint(_claimed(session, jobs.batch)))
        with _editing(session, target, selection, NOT_STARTED) as (submission, jobs):
            late = (job for job in jobs if job.id in claimed)
            submission.add_edits(Edit.CHANGE, (_with_resources(job, resources, shapes) for job in late))
            submission.seal()
            count += submission.edited()
    return count


def pause(session: Session, batch: str) -> BatchRecord:
    """Returns once no more of the batch's jobs can start."""
    session.editor.pause(batch)
    _wait(lambda: not _claimed(session, batch))
    return session.batch(batch)


def resume(session: Session, batch: BatchRecord) -> int:
    """Ends the batch's pause, and releases its held jobs. Returns how many of those there were."""
    session.editor.resume(batch.name)
    if not batch.number("held"):
        return 0
    pages = (session.reader.job_fields(ids, ["held"]) for ids in session.reader.member_pages(batch.name))
    return edit_jobs(session.store, Edit.RELEASE, [job.id for page in pages for job in page if "held" in job.fields])


def forget(session: Session, batch: BatchRecord, *, if_unchanged: bool = False) -> None:
    with forgetting(session) as forget_batch:
        forget_batch(batch, if_unchanged=if_unchanged)


@contextlib.contextmanager
def forgetting(session: Session) -> Iterator[Callable[..., None]]:
    """Yields a function that forgets a batch. Their output is erased at the end, because that reads whole logs."""
    try:
        yield functools.partial(_forget_records, session)
    finally:
        _clean_logs(session)


def _forget_records(session: Session, batch: BatchRecord, *, if_unchanged: bool = False) -> None:
    if not batch.unfinished:
        await_stops(session, batch.name)
    session.editor.forget(batch.name, batch if if_unchanged else None)
    shutil.rmtree(call_folders(session.settings.home) / batch.name, ignore_errors=True)
    remove_hook_logs(session.settings.home, batch.name)


def await_stops(session: Session, batch: str) -> None:
    """Returns once the batch's stopped runs have no process left, or their agents have lost their leases."""
    notice_at = time.monotonic() + _CLAIM_SECONDS
    while (record := session.with_retry(lambda: session.reader.batch(batch))) and record.stopping:
        session.hosting.is_waiting = True
        if time.monotonic() > notice_at:
            session.notify(f"waiting for {counted(record.stopping, 'stopped run')} of {batch} to end")
            notice_at = math.inf
        time.sleep(0.02)


def _clean_logs(session: Session) -> None:
    from ...scheduler.log_cleanup import clean_logs

    clean_logs(session.store, session.settings.home, session.notify)


def forget_jobs(session: Session, target: Target, selection: Selection) -> int:
    """Removes jobs that have ended from their batch, and returns how many. Their names may then be used again."""

    def edit(position: int, job: JobRecord) -> JobEdit:
        if job.state in UNFINISHED:
            raise BadInput(f"{job.id} is {job.state}; wait for it or cancel it, or select only jobs that have ended")
        return JobEdit(job.id, _generation(job), position=position)

    if selection.reason == "":
        raise BadInput("the reason to select by is empty, so it would select every job")
    restore_links(session.store)
    await_stops(session, target.batch if isinstance(target, JobRecord) else target.name)
    with _editing(session, target, selection, tuple(JobState)) as (submission, jobs):
        submission.add_edits(Edit.FORGET, (edit(*found) for found in jobs.with_positions()))
        while session.editor.run_deferred_step():  # Their children must first hear how they ended.
            submission.keep_lock()
        submission.seal()
    _clean_logs(session)
    return submission.edited()


@contextlib.contextmanager
def _editing(
    session: Session, target: Target, selection: Selection, states: Collection[JobState]
) -> Iterator[tuple[Submission, Selected]]:
    name = target.batch if isinstance(target, JobRecord) else target.name
    submission = Submission(session.store, name)
    selected = Selected(session, target, selection, states, submission.keep_lock)  # Finding stale jobs may take long.
    with submission:
        session.batch(name)  # It may have been forgotten before it was locked.
        yield submission, selected


class _Shapes:
    """Works out shapes by the sites of the batch's own project, from whichever folder the command is run."""

    def __init__(self, session: Session, target: Target) -> None:
        batch = session.batch(target.batch) if isinstance(target, JobRecord) else target
        project = session.reader.projects().of_batch(batch)
        self.classifier = ShapeClassifier(project.declared_sites().values())
        self._in_ledger = functools.cache(project.shape_key)

    def key(self, spec: Spec) -> str:
        return self._in_ledger(self.classifier.shape_key(spec))


def _refuse_states(selection: Selection, allowed: Iterable[JobState], advice: str) -> None:
    if others := selection.job_states.difference(allowed):
        raise BadInput(f"state {min(others)}: {advice}")


def _refuse_unknown_hosts(session: Session, target: Target, fields: Spec) -> None:
    """A slip in a node's name would send the jobs straight back to that node."""
    if not (missing := {short_name(host) for host in fields.get("avoid", ())}):
        return
    known = {agent["host"] for agent in session.reader.agents().values()}
    name = target.batch if isinstance(target, JobRecord) else target.name
    for ids in session.reader.member_pages(name):
        if missing <= set(map(short_name, known)):
            return
        for job in session.reader.job_fields(ids, ["host", "hosts", "history"]):
            known.update(job.fields.get("hosts", job.fields.get("host", "")).split())
            known.update(run.host for run in job.earlier_runs)
    for host in missing - set(map(short_name, known)):
        raise BadInput(f"{unknown('node', host, known)}. No job of {name} has run there, and no agent is there now")


def _generation(job: JobRecord) -> int:
    return int(job.fields.get("life", 0))


def _with_resources(job: JobRecord, resources: Spec, shapes: _Shapes) -> JobEdit:
    resources = resources | {key: job.spec.get(key, {}) | resources[key] for key in resources.keys() & {"uses", "env"}}
    if "avoid" in resources:
        resources |= check_fields({"avoid": sorted({*job.spec.get("avoid", ()), *resources["avoid"]})})
    override = json.loads(job.fields.get("override", "{}")) | resources
    try:
        key = shapes.key(completed(job.spec | resources, {}))
    except BadInput as error:
        raise BadInput(f"{job.id}: {error}") from None
    # It keeps what its interrupted runs have shown it to need.
    if job.state in UNFINISHED and "attempts" in job.fields:
        shape = parse_shape(key)
        key = str(
            shape._replace(time=max(shape.time, 0 if "time" in resources else job.shape.time), alone=job.shape.alone)
        )
    return JobEdit(job.id, _generation(job), key, json.dumps(override) if override else None)


def _claimed(session: Session, batch: str) -> set[str]:
    held = session.reader.job_fields(History(session.store).held_ids(batch), [])
    return {job.id for job in held if job.state is JobState.QUEUED}


def _wait(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _CLAIM_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
