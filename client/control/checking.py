"""Tests the servers, and runs the smallest possible real block on each site."""

import contextlib
import itertools
import time
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from ...config.errors import Unreachable, unknown
from ...config.site import HERE, Site
from ...ledger.submitting.spool import NewJob
from ...lrm.discovery.limits import exceeded_limits, refusals
from ...model.reasons import Why
from ...model.records import JobRecord
from ...model.states import (
    UNFINISHED,
    JobState,
    SiteHealth,
)
from ...model.text import declared_name, format_duration
from ...queues.publisher import open_intake
from ...remote import rsync
from ...remote.connect import runner_for
from ...remote.errors import SiteError
from ...remote.ssh.runner import SshRunner
from ..inspect.why.causes import why
from ..session import Session
from ..submit.submitting import batch_name, submit
from . import changing

_PROBE_SECONDS = 30.0


class Verdict(StrEnum):
    OK = "ok"
    WARNING = "warning"
    BROKEN = "broken"


class Finding(NamedTuple):
    subject: str
    verdict: Verdict
    text: str


def check(session: Session, names: Sequence[str], timeout: float) -> Iterator[Finding]:
    sites = {declared_name(name): site for name, site in session.project.sites.items() if name != HERE}
    for name in set(names) - sites.keys():
        raise unknown("site", name, sites)
    yield Finding("settings", Verdict.OK, str(session.settings.path or "no file, so one site: this machine"))
    risks = session.store.durability_risks()
    yield Finding(
        "Redis", Verdict.WARNING if risks else Verdict.OK, "; ".join(risks) or f"answers at {session.store.address}"
    )
    try:
        open_intake(session.store.contact)
    except Unreachable as error:
        yield Finding("RabbitMQ", Verdict.BROKEN, str(error))
        return
    yield Finding("RabbitMQ", Verdict.OK, "answers")
    chosen = [site for name, site in sites.items() if name in names or not names]
    for site in list(chosen):
        if missing := _missing_program(session, site):
            yield Finding(f"site {site.name}", Verdict.BROKEN, missing)
            chosen.remove(site)
            continue
        with contextlib.suppress(SiteError):  # The test block will fail in the same way, and report more detail.
            runner = runner_for(site, session.settings.home)
            for excess in itertools.chain(exceeded_limits(site, runner), refusals(site, runner)):
                yield Finding(f"site {site.name}", Verdict.WARNING, excess)
        if not site.traits.submits_blocks and not session.reader.live_blocks(site.name):
            yield Finding(
                f"site {site.name}",
                Verdict.WARNING,
                f"not tried; first start `pilotq agent --site {declared_name(site.name)}`",
            )
    if tried := [site for site in chosen if site.traits.submits_blocks or session.reader.live_blocks(site.name)]:
        yield from _probe(session, tried, timeout)


def _missing_program(session: Session, site: Site) -> str | None:
    """Returns an error if a remote site lacks ssh, or rsync at either end. The probing job does not use rsync."""
    try:
        if site.ssh:
            rsync.require(SshRunner(site, session.settings.home))
    except SiteError as error:
        return str(error) if error.permanent else None  # The probing job reports the other errors.
    return None


def _probe(session: Session, sites: list[Site], timeout: float) -> Iterator[Finding]:
    batch, reader, began = batch_name(None, "check"), session.reader, session.store.now()
    new_jobs = []
    for site in sites:
        session.editor.reset_site(site.name)
        spec = {"name": site.name, "command": ["true"], "sites": [declared_name(site.name)], "priority": 5}
        spec |= {"cores": site.cores_per_node} if site.traits.has_queue else {}  # A part of a node would prove less.
        new_jobs.append(NewJob(spec | {"time": min(_PROBE_SECONDS, site.longest_job / 2)}, f"site {site.name}"))
    submit(lambda: session, session.project.declared_sites(), batch, new_jobs)
    open_sites = {site.name for site in sites}
    try:
        while open_sites:
            time.sleep(0.1)
            session.keep_alive()
            for job in reader.jobs([f"{batch}/{name}" for name in sorted(open_sites)]):
                name, waited = job.id.partition("/")[2], session.store.now() - began
                if finding := _judge(session, name, job, waited, timeout):
                    open_sites.remove(name)
                    yield finding
    finally:
        with contextlib.suppress(Unreachable):
            session.editor.cancel_batch(batch)
            changing.forget(session, session.batch(batch))
            for block in () if reader.snapshot(()).groups else reader.blocks(100):
                if (block.seconds("submitted") or 0) >= began and not block.is_manual:
                    session.editor.release_block(block.id, Why.CHECK_OVER())


def _judge(session: Session, name: str, job: JobRecord, waited: float, timeout: float) -> Finding | None:
    subject = f"site {name}"
    if job.state is JobState.DONE:
        return Finding(subject, Verdict.OK, f"a job ran on {job.fields['host']} after {format_duration(waited)}")
    failing = session.reader.site(name).health is not SiteHealth.OK
    if job.state in UNFINISHED and not failing and waited < timeout:
        return None
    report = why(session, job, checking=True)
    said = [report["causes"][0], *report["sites"].values()]
    lines = [part[key] for part in said for key in ("cause", "error", "advice") if part.get(key)]
    late = "" if failing or job.state not in UNFINISHED else f"no job ran within {format_duration(timeout)}: "
    return Finding(subject, Verdict.BROKEN, late + "\n".join(line for line in lines))
