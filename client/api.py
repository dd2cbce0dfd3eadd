"""The Python interface to batches of commands."""

import functools
import logging
import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ..config.errors import BadInput, PilotqError, unknown
from ..config.job import Job, spec_of
from ..config.jobs.fields import RESOURCES, check_fields, completed
from ..config.site import HERE
from ..ledger.calls import is_superseded
from ..ledger.submitting.spool import NewJob
from ..model.output import Stream
from ..model.records import BatchRecord, JobRecord
from ..model.states import (
    UNFINISHED,
    UNSUCCESSFUL,
    JobState,
)
from ..model.text import counted
from .control import changing
from .inspect.jobs.columns import as_text
from .inspect.jobs.listing import Listing, Selected
from .inspect.jobs.selection import Selection
from .inspect.output.reading import Outputs, attempt_of
from .inspect.output.values import value_of
from .inspect.requests import requests
from .inspect.status.notebook import data_frame, display_progress, progress_html
from .inspect.usage import usage
from .inspect.watching import watch
from .session import Session
from .sites import effective_settings
from .submit.submitting import BatchOptions, batch_name, check_budget, check_max_running, on_change_of, submit
from .submit.target import SubmitTarget

log = logging.getLogger("pilotq")

_TO_RETRY = tuple(state.value for state in UNSUCCESSFUL)


@dataclass(frozen=True)
class Result:
    """A job as it stood when it was read. Times are epoch seconds."""

    id: str
    name: str
    state: str
    exit_code: int | None
    attempts: int
    requeues: int
    site: str | None
    block: str | None
    host: str | None
    started: float | None
    ended: float | None
    max_rss: int | None
    reason: str | None
    _job: JobRecord = field(repr=False, compare=False)
    _outputs: Outputs = field(repr=False, compare=False)
    cpu_time: float | None = None
    elapsed: float | None = None
    command: list[str] | str | None = field(default=None, hash=False)
    cores: int = 1
    memory: int | None = None
    gpus: float = 0
    nodes: int = 1
    time: float | None = None
    priority: int = 0
    uses: dict[str, float] = field(default_factory=dict, hash=False)
    params: dict[str, str] = field(default_factory=dict, hash=False)
    result: Any = field(default=None, hash=False)
    progress: Any = field(default=None, hash=False)

    def stdout(self, attempt: int | None = None) -> bytes:
        """What its latest run wrote, or else that attempt, counting from 1."""
        return b"".join(self._outputs.read(attempt_of(self._job, attempt), Stream.STDOUT))

    def stderr(self, attempt: int | None = None) -> bytes:
        return b"".join(self._outputs.read(attempt_of(self._job, attempt), Stream.STDERR))

    def last_line(self) -> str | None:
        """The last line of stdout that is not empty."""
        return self._outputs.last_line(self._job)

    def value(self) -> Any:
        """What a Python call returned, or a command's `result`. It raises a call's exception, or `PilotqError`."""
        if "call" in self._job.spec:
            return value_of(self._job, self._outputs)
        if self._job.state is not JobState.DONE:
            raise PilotqError(f"{self.id} has no value, as it is {self.state}")
        return self.result


class Batch:
    """A named set of jobs. It lives in the ledger, so it outlasts this process.

    Several methods take the same selectors: `name` is a glob, `states` may include "pending", `exit_codes` lists codes,
    `reason` is text in the job's reason or stderr, and `where` maps a parameter or a result's key to a value or a list.
    With `stale`, only jobs count that succeeded, but whose files have changed since.
    """

    def __init__(self, session: Session, name: str) -> None:
        self._session, self._outputs = session, Outputs(session)
        self.name = name
        self.rerun: list[str] = []
        """After `submit` with `update`, the ids of the jobs that run again."""

    def __repr__(self) -> str:
        return f"<Batch {self.name}>"

    def _repr_html_(self) -> str:
        return progress_html(self._record())

    def _ipython_display_(self) -> None:
        display_progress(self._record)

    def status(self) -> dict[str, int]:
        """How many jobs are in each state."""
        return self._session.with_retry(lambda: self._session.batch(self.name).counts)

    def as_completed(self, timeout: float | None = None) -> Iterator[Result]:
        """Yields each job as it ends, those already ended first.

        It raises `TimeoutError` after `timeout` seconds, and `PilotqError` if the batch pauses with jobs left.
        """
        self._session.with_retry(self._session.resume)
        record = self._record()
        for record, jobs in watch(self._session, self.name, "0", timeout=timeout):  # noqa: B007
            yield from map(self._result, jobs)
        if record.unfinished:
            left = counted(record.unfinished, "unfinished job")
            raise PilotqError(f"the batch {self.name} has {left}, and is paused, because {record.paused}")

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until every job has ended or the batch is paused, and returns whether all jobs succeeded."""
        session = self._session
        session.with_retry(session.resume)
        position = session.with_retry(lambda: session.reader.end_position(self.name))
        for _ in watch(session, self.name, position, notable=True, timeout=timeout):
            pass
        counts = self.status()
        return counts[JobState.DONE] == sum(counts.values())

    def results(
        self,
        *,
        states: Sequence[str] = (),
        exit_codes: Sequence[int] = (),
        name: str | None = None,
        reason: str | None = None,
        where: Mapping[str, Any] | None = None,
        stale: bool = False,
        sort: str | Sequence[str] = (),
        superseded: bool = False,
    ) -> Iterator[Result]:
        """The selected jobs as they stand now, in the order submitted. `sort` names columns, such as "-elapsed".

        Of a durable Executor's calls, it gives those of the script's latest run. `superseded` adds all the others.
        """
        selection, record = _selection(states, exit_codes, name, reason, where, stale), self._record()
        listing = Listing(self._session, [record], replace(selection, sort=_each(sort)))
        now, context_of = self._session.store.now(), functools.partial(self._session.reader.context, self.name)
        is_old = functools.partial(is_superseded, batch=record, context_of=functools.cache(context_of))
        return (self._result(job, now) for job in listing.jobs() if superseded or not is_old(job))

    def to_dataframe(self, **selectors: Any) -> Any:
        """A pandas data frame with a row for each job. It takes the keywords of `results`."""
        return data_frame((result._job, result.value) for result in self.results(**selectors))

    def usage(self) -> dict[str, Any]:
        """The busy and idle hours, and what the jobs asked for and used, as `pilotq usage --json` has them."""
        reader = self._session.reader
        return usage(reader, self._record()) | {"requests": requests(reader, self.name)}

    def pause(self) -> None:
        """Starts no more of its jobs. Those that are running go on."""
        self._session.with_retry(lambda: changing.pause(self._session, self._record().name))

    def resume(self) -> None:
        self._session.with_retry(self._session.resume)
        self._session.with_retry(lambda: changing.resume(self._session, self._record()))

    def cancel(
        self,
        *,
        states: Sequence[str] = (),
        exit_codes: Sequence[int] = (),
        name: str | None = None,
        reason: str | None = None,
        where: Mapping[str, Any] | None = None,
        stale: bool = False,
    ) -> int:
        """Cancels the selected jobs that are unfinished, and returns how many there were."""
        session, selection = self._session, _selection(states, exit_codes, name, reason, where, stale)
        count = session.with_retry(lambda: changing.cancel(session, session.batch(self.name), selection))
        return self._explained(count, selection, UNFINISHED)

    def retry(
        self,
        *,
        states: Sequence[str] = _TO_RETRY,
        exit_codes: Sequence[int] = (),
        name: str | None = None,
        reason: str | None = None,
        where: Mapping[str, Any] | None = None,
        stale: bool = False,
        env: Mapping[str, str] | None = None,
        kill: bool = False,
        update: bool = False,
        keep_stale: bool = False,
        dry_run: bool = False,
        **resources: Any,
    ) -> int:
        """Runs the selected jobs again, perhaps with other resources such as `memory="8G"`, and returns how many.

        `env` adds variables, and `kill` restarts running jobs too. If a job would run after a stale one, it needs
        `update` or `keep_stale`. With `dry_run` nothing changes, and `rerun` has the ids.
        """
        states = () if (stale or kill) and states is _TO_RETRY else states
        session, selection = self._session, _selection(states, exit_codes, name, reason, where, stale)
        fields = _checked(resources) | check_fields({"env": env})
        on_change = on_change_of(update=update, keep_stale=keep_stale)
        if not dry_run:
            session.with_retry(session.resume)
        record = self._record()
        count, ids = changing.retry(session, record, selection, fields, kill=kill, on_change=on_change, dry_run=dry_run)
        if dry_run:
            self.rerun = ids
            return count
        return self._explained(count, selection, UNSUCCESSFUL) if name or where else count

    def change(
        self,
        *,
        states: Sequence[str] = (),
        exit_codes: Sequence[int] = (),
        name: str | None = None,
        reason: str | None = None,
        where: Mapping[str, Any] | None = None,
        stale: bool = False,
        max_running: int | None = None,
        max_core_hours: float | None = None,
        max_gpu_hours: float | None = None,
        **resources: Any,
    ) -> int:
        """Gives other resources to the selected jobs that have not started, and returns how many there were.

        `max_running` is for the whole batch, and 0 removes that limit. So are the caps on hours, which `math.inf`
        removes.
        """
        selection, checked = _selection(states, exit_codes, name, reason, where, stale), _checked(resources)
        most = None if max_running is None else check_max_running(max_running)
        if caps := check_budget(max_core_hours, max_gpu_hours):
            self._session.with_retry(self._session.resume)
        count = changing.change(self._session, self._record(), selection, checked, most, caps)
        return self._explained(count, selection, changing.NOT_STARTED) if checked else count

    def forget(
        self,
        *,
        states: Sequence[str] = (),
        exit_codes: Sequence[int] = (),
        name: str | None = None,
        reason: str | None = None,
        where: Mapping[str, Any] | None = None,
        stale: bool = False,
    ) -> None:
        """Frees a finished batch's state and output. With selectors, it removes only those jobs."""
        if selection := _selection(states, exit_codes, name, reason, where, stale):
            self._explained(changing.forget_jobs(self._session, self._record(), selection), selection, tuple(JobState))
        else:
            changing.forget(self._session, self._record())

    def _record(self) -> BatchRecord:
        return self._session.with_retry(lambda: self._session.batch(self.name))

    def _explained(self, count: int, selection: Selection, states: Collection[JobState]) -> int:
        if not count and (selection or states is changing.NOT_STARTED):
            log.warning("%s", Selected(self._session, self._record(), selection, states).why_none())
        return count

    def _result(self, job: JobRecord, now: float | None = None) -> Result:
        return Result(**job.to_json(now), _job=job, _outputs=self._outputs)


class Client:
    """Starts the servers and the scheduler if need be. Closing it leaves its batches running."""

    def __init__(self, config: str | os.PathLike[str] | None = None, *, here: bool | None = None) -> None:
        self._submit_target = SubmitTarget(effective_settings(config), log.info, here, warn=log.warning)
        self._session = self._submit_target.session
        self._session.attach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(
        self,
        jobs: Job | Iterable[Job],
        batch: str | None = None,
        *,
        max_fails: int | str | None = None,
        max_running: int | None = None,
        on_end: str | None = None,
        max_core_hours: float | None = None,
        max_gpu_hours: float | None = None,
        on_stall: tuple[str | float, str] | None = None,
        update: bool = False,
        keep_stale: bool = False,
        dry_run: bool = False,
    ) -> Batch:
        """Stores all the jobs, or raises `BadInput` and stores none. Jobs that the batch already has are skipped.

        If some of those are changed or stale, it needs `update` to run them again, with all that runs after them, or
        `keep_stale` to keep their results. With `dry_run`, nothing is stored, and the batch's `rerun` says what would
        run again.
        """
        session, submit_target, name = self._session, self._submit_target, batch_name(batch, "python", update=update)
        session.with_retry(session.resume)
        new_jobs = _new_jobs([jobs] if isinstance(jobs, Job) else jobs, {"sites": [HERE]} if submit_target.here else {})
        options = BatchOptions(max_fails, max_running, on_end, max_core_hours, max_gpu_hours, on_stall)
        on_change, sites = on_change_of(update=update, keep_stale=keep_stale), submit_target.sites()
        admitted = submit(lambda: session, sites, name, new_jobs, options=options, on_change=on_change, dry_run=dry_run)
        if not dry_run:
            submit_target.open()
        submitted = Batch(session, name)
        submitted.rerun = [*(job_id for job_id, _ in admitted.changed), *admitted.rerun]
        return submitted

    def wait(self, batches: Iterable[Batch | str], timeout: float | None = None) -> bool:
        """Waits for several batches, and returns whether all their jobs succeeded. It may raise `TimeoutError`."""
        found, began = [one if isinstance(one, Batch) else self.batch(one) for one in _each(batches)], time.monotonic()
        outcomes = [batch.wait(timeout and max(began + timeout - time.monotonic(), 0)) for batch in found]
        return all(outcomes)

    def batch(self, name: str) -> Batch:
        return Batch(self._session, self._session.with_retry(lambda: self._session.batch(name)).name)

    def close(self) -> None:
        self._submit_target.close()
        self._session.close()


def _new_jobs(jobs: Iterable[Job], defaults: dict[str, Any]) -> Iterator[NewJob]:
    for number, job in enumerate(jobs, 1):
        if not isinstance(job, Job):
            raise BadInput(f"job {number} is a {type(job).__name__}; wrap each command in Job(...)")
        yield NewJob(completed(spec_of(job), defaults), f"job {number}")


def _each(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | int) else list(values)


def _selection(
    states: Sequence[str],
    exit_codes: Sequence[int],
    name: str | None,
    reason: str | None,
    where: Mapping[str, Any] | None,
    stale: bool,
) -> Selection:
    if not (isinstance(name, str | None) and isinstance(reason, str | None) and isinstance(where, Mapping | None)):
        raise BadInput('name and reason are text, and where is a dict such as {"sample": "s1"}')
    choices = {key: list(one) if isinstance(one, list | tuple | set) else [one] for key, one in (where or {}).items()}
    if where is not None and not (choices and all(choices.values())):
        raise BadInput("where is empty, or has an empty list; leave it out to select every job")
    pairs = [(str(column), as_text(value)) for column, values in choices.items() for value in values]
    return Selection(_each(states), _each(exit_codes), [] if name is None else [name], reason, pairs, stale=stale)


def _checked(resources: dict[str, Any]) -> dict[str, Any]:
    for key in resources.keys() - RESOURCES:
        raise unknown("resource", key, RESOURCES)
    return check_fields(resources)
