"""The state of jobs and sites, as `status` reports it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ....config.site import HERE, Site
from ....ledger.reader import Reader
from ....model.records import BatchRecord, BlockRecord, JobRecord, Snapshot
from ....model.states import NOT_STARTED, UNFINISHED, JobState, RequestedState
from ....model.text import declared_name
from ..jobs.now import MOST_JOBS, Now, in_all, running_jobs
from ..scope import Scope

_MOST_BATCHES = 50


def status(scope: Scope, target: BatchRecord | JobRecord | None = None) -> dict[str, Any]:
    reader, number = scope.reader, scope.number
    report: dict[str, Any]
    if target:
        batch = reader.batch(target.batch) if isinstance(target, JobRecord) else target
        number = (batch.project or 0) if batch else None
    if isinstance(target, JobRecord):
        report = {
            "jobs": {state.value: int(state is target.state) for state in JobState},
            "job": target.to_json(reader.store.now()) | _other_fields(scope, target) | Now(reader).known(target),
        }
    elif target:
        report = {"jobs": target.counts, "batch": target.to_json()}
    elif number is None:
        report = {"jobs": reader.counts()}
    else:
        report = {"jobs": {state.value: sum(one.counts[state] for one in scope.batches) for state in JobState}}
    if not isinstance(target, JobRecord) and 0 < report["jobs"][JobState.RUNNING] <= MOST_JOBS:
        names = [one.name for one in ([target] if target else scope.batches) if one.counts[JobState.RUNNING]]
        report["now"] = in_all(reader, [job for name in names[:_MOST_BATCHES] for job in running_jobs(reader, name)])
    problem = trouble(reader)
    sites = scope.projects.with_all_pools() if number is None else scope.projects.numbered(number).sites
    snapshot = reader.snapshot(sites)
    snapshot = replace(snapshot, groups=[one for one in snapshot.groups if number in (None, one.shape.project)])
    if not isinstance(target, JobRecord):
        report |= {"expected_finish": None, "earliest_finish": None, "latest_finish": None, "held_up_by": None}
        if any(report["jobs"][state] for state in UNFINISHED) and not problem:
            unfinished = [batch for batch in ([target] if target else scope.batches) if batch.unfinished]
            report |= _finish(reader, sites, snapshot, unfinished)
    reports = site_reports(reader, sites, snapshot)
    named = {name if number is None else declared_name(name): one for name, one in reports.items()}
    return report | {"sites": named, "trouble": problem}


def _finish(
    reader: Reader, sites: Mapping[str, Site], snapshot: Snapshot, batches: list[BatchRecord]
) -> dict[str, Any]:
    from .finish import Finishes  # Only unfinished jobs are worth the time that this takes to load.

    time_left, held_up_by = Finishes(reader, sites, snapshot).of(batches)
    names = ("earliest_finish", "expected_finish", "latest_finish")
    times = {name: round(snapshot.now + seconds, 3) for name, seconds in zip(names, time_left or (), strict=False)}
    return times | {"held_up_by": held_up_by}


def _other_fields(scope: Scope, job: JobRecord) -> dict[str, Any]:
    from ...provenance.describing import Describer

    fields = Describer(scope.session).fields(job) | {"folder": scope.reader.folder_of(job), "script": None}
    return {name: value for name, value in fields.items() if value}


def trouble(reader: Reader) -> str | None:
    """Returns the problem that holds up every site, if there is one."""
    if reader.requested_state() is RequestedState.DOWN:
        return "pilotq was stopped with `pilotq down`; `pilotq up` lets the jobs go on"
    return (reader.scheduler() or {}).get("trouble") or None


def site_reports(reader: Reader, sites: Mapping[str, Site], snapshot: Snapshot) -> dict[str, dict[str, Any]]:
    reports = {}
    for name, site in sites.items():
        record, blocks, capacity = reader.site(name), reader.live_blocks(name), snapshot.sites[name]
        if name == HERE and not blocks:
            continue
        started = [block for block in blocks if block.count("joined")]
        reports[name] = {
            "lrm": site.lrm,
            "health": record.health.value,
            "error": record.error,
            "out_of_hours": "out_of_hours" in record.fields,
            "blocks": len(blocks),
            "nodes": _nodes(started),
            "nodes_queued": _nodes(block for block in blocks if block.state in NOT_STARTED),
            "agents": capacity.agents,
            "cores": capacity.offered.cores,
            "busy_cores": sum(block.count("busy_cores") for block in blocks),
            "queued": sum(group.queued.get(name, 0) for group in snapshot.groups),
            "running": sum(group.running.get(name, 0) for group in snapshot.groups),
            "nodes_aside": reader.nodes_aside(name),
        }
    return reports


def _nodes(blocks: Iterable[BlockRecord]) -> int:
    """Parts of nodes are added up, as they are for `max_nodes`."""
    return math.ceil(sum(block.nodes * block.share for block in blocks) - 1e-6)
