"""Turns the ledger's counters into groups. It does no I/O."""

import functools
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..model.budget import Budget
from ..model.records import Group
from ..model.stage import Runs, Stage
from ..model.states import UNFINISHED, JobState

_STARTS = ("first_start", "last_start")
_StoredStage = tuple[str, str, Sequence[int]]  # These are its label, its description, and the runs of its kind.


def groups_from(stored: Iterable[dict[str, Any]], now: float) -> list[Group]:
    """`stored` is what snapshot.lua returns for each group."""
    groups = [_group(now, **one) for one in sorted(stored, key=lambda one: one["name"])]
    parts = [part for group in groups for part in group.by_stage]
    known = {(one.stage.program, one.shape_key): one.runs for one in parts if one.stage.program and one.runs.ended}
    by_batch: dict[str, list[Stage]] = defaultdict(list)
    for part in filter(_is_unfinished, parts):
        by_batch[part.batch].append(part.stage)
    return [
        replace(
            group, by_stage=tuple(_completed(one, known, by_batch) for one in group.by_stage if _is_unfinished(one))
        )
        for group in groups
    ]


def as_stored(
    batch: str, shape: str, stage: Stage, counts: Mapping[str, float], of_kind: Sequence[int] = (0, 0, 0, 0)
) -> dict[str, Any]:
    """Returns what the ledger would have for a group of one stage."""
    name, label = f"{batch}|{shape}|{stage.height}", str(stage.number)
    counters = {**counts, **{f"{label} {key}": count for key, count in counts.items()}}
    return {"name": name, "counters": counters, "stages": [(label, description_of(stage), of_kind)]}


@functools.lru_cache(maxsize=4096)
def description_of(stage: Stage) -> str:
    """Returns the stage as the ledger stores it."""
    return json.dumps(stage._asdict())


def _group(
    now: float, name: str, counters: Mapping[str, str], stages: Sequence[_StoredStage], **of_batch: Any
) -> Group:
    batch, shape_key, *height = name.split("|")
    by_label: dict[str, Counter[str]] = defaultdict(Counter)
    for key, text in counters.items():
        label, _, field = key.rpartition(" ")
        by_label[label][field] = int(float(text))
    of_batch["budgets"] = tuple(
        Budget(kind, float(cap), float(used)) for kind, cap, used in of_batch.get("budgets", ())
    )
    whole = Group(batch, shape_key, **_counts(by_label[""]), **of_batch, height=int(*height))
    # Jobs without a label are counted only in the totals.
    for label in by_label.keys() - {""}:
        by_label[""].subtract(
            {key: count for key, count in by_label[label].items() if key.partition(":")[0] in UNFINISHED}
        )
    parts = tuple(
        replace(
            whole,
            **_counts(by_label[label]),
            stage=_stage(batch, label, description),
            runs=_runs(by_label[label], of_kind, now),
        )
        for label, description, of_kind in sorted(stages)
    )
    ended = sum(part.runs.ended for part in parts)
    mean = sum((part.runs.mean or 0) * part.runs.ended for part in parts) / ended if ended else whole.run_time
    return replace(whole, run_time=mean, by_stage=parts)


def _counts(counts: Counter[str]) -> dict[str, Any]:
    def by_site(state: JobState) -> dict[str, int]:
        return {key.partition(":")[2]: count for key, count in counts.items() if count and key.startswith(f"{state}:")}

    queued, running = by_site(JobState.QUEUED), by_site(JobState.RUNNING)
    return {"waiting": counts[JobState.WAITING], "ready": counts[JobState.READY], "queued": queued, "running": running}


def _is_unfinished(part: Group) -> bool:
    return bool(part.waiting or part.ready or part.placed)


@functools.lru_cache(maxsize=4096)
def _stage(batch: str, label: str, description: str) -> Stage:
    stage = Stage(**json.loads(description))
    after = (one if one.startswith("/") else f"{batch}|{one}" for one in stage.after)
    return stage._replace(id=f"{batch}|{stage.id}", after=tuple(after), number=int(label.partition("@")[0] or 0))


def _runs(counts: Counter[str], of_kind: Sequence[int], now: float) -> Runs:
    """`of_kind` has the number, the mean and the longest of earlier runs, and whether they were of this batch."""
    ended, (earlier, earlier_mean, earlier_longest, is_own) = counts["runs"], of_kind
    running = sum(count for key, count in counts.items() if key.startswith(f"{JobState.RUNNING}:"))
    elapsed, youngest = (max(now - counts[key] / 1000, 0.0) if counts[key] else 0.0 for key in _STARTS)
    # Jobs that an earlier release started are missing from the sum.
    mean_age = min(max(elapsed - counts["starts_ms"] / running / 1000, youngest), elapsed) if running else 0.0
    runs = Runs(
        age=youngest if ended else elapsed,
        running=running,
        mean_age=mean_age,
        earlier=earlier * is_own,
        longest_cut=counts["cut_ms"] / 1000,
        elapsed=elapsed,
    )
    if not ended:
        return runs._replace(mean=earlier_mean / 1000, longest=earlier_longest / 1000) if earlier else runs
    mean = max(counts["run_ms"], 1) / ended
    deviation = math.sqrt(max(counts["square_ms"] / ended - mean**2, 0))
    longest = max(counts["longest_ms"], earlier_longest * is_own)
    return runs._replace(mean=mean / 1000, longest=longest / 1000, ended=ended, deviation=deviation / 1000)


def _completed(part: Group, known: Mapping[tuple[str, str], Runs], by_batch: Mapping[str, list[Stage]]) -> Group:
    """Adds what other unfinished stages show: the run times of its kind, and which of them it waits for."""
    if part.runs.mean is None and (runs := known.get((part.stage.program, part.shape_key))):
        part = replace(part, runs=part.runs._replace(mean=runs.mean, longest=runs.longest))
    if not part.stage.after:
        return part
    after = {parent for name in part.stage.after for parent in _parents(part, name, by_batch)} if part.waiting else ()
    return replace(part, stage=part.stage._replace(after=tuple(sorted(after))))


def _parents(part: Group, name: str, by_batch: Mapping[str, list[Stage]]) -> Iterable[str]:
    """A name outside a submission stands for all of that batch, or else for the older stages of the job's own batch."""
    if not name.startswith("/"):
        return [name]
    if name[1:] != part.batch and name[1:] in by_batch:
        return (stage.id for stage in by_batch[name[1:]])
    return (stage.id for stage in by_batch[part.batch] if stage.number < part.stage.number)
