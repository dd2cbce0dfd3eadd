"""How well pilotq fills its cores, with real workflows and with jobs of mixed widths."""

import random
from pathlib import Path

from .pool import pool
from .simulator.workloads import from_trace

_TRACES = Path(__file__).resolve().parents[2] / "shared" / "workloads"
_SLOTS, _SECONDS = 64, 60


def workflows(rounds):
    """Traces of real workflows as sleeps on 64 slots: the time taken over the greedy bound, scaled to a minute."""
    if not (paths := sorted(_TRACES.glob("*.csv"))):
        return {"skipped": "no traces in ../shared/workloads"}
    with pool(_SLOTS) as running:
        return {path.stem: _replay(running, from_trace(path)) / _SECONDS for path in paths}


def mixed_widths(rounds):
    """Jobs of 1, 2, 4 and 8 cores and 1 to 3 s on four nodes of 8: per cent of the cores busy while work waits."""
    rng = random.Random(1)
    jobs = [{"command": ["sleep", f"{rng.uniform(1, 3):.2f}"], "cores": rng.choice((1, 2, 4, 8))} for _ in range(260)]
    with pool(local={"lrm": "local", "cores_per_node": 8, "max_nodes": 4, "max_block_nodes": 1}) as running:
        running.time("run --cores 8 --array 1-4 -- sleep 3")
        running.time("run --batch mix", running.jsonl(_stamped(job, str(n)) for n, job in enumerate(jobs)))
        spans = _spans(running)
    first, last_start = min(start for start, _ in spans.values()), max(start for start, _ in spans.values())
    busy = sum(jobs[int(name)]["cores"] * (min(end, last_start) - start) for name, (start, end) in spans.items())
    return {"busy": 100 * busy / (32 * (last_start - first))}


def _replay(running, workload):
    scale = _SECONDS / (sum(workload.seconds) / _SLOTS + workload.critical_path)
    jobs = (
        _stamped({"command": ["sleep", f"{seconds * scale:.4f}"], "after": workload.parents.get(task, [])}, str(task))
        for task, seconds in enumerate(workload.seconds)
    )
    elapsed = running.time("run", running.jsonl(jobs))
    spans = _spans(running)
    if len(spans) != len(workload.seconds):
        raise AssertionError(f"{workload.name}: {len(spans)} of {len(workload.seconds)} tasks ran")
    for task, parents in workload.parents.items():
        if spans[str(task)][0] < max(spans[str(parent)][1] for parent in parents):
            raise AssertionError(f"{workload.name}: task {task} started before a parent had ended")
    return elapsed


def _stamped(job, name):
    """The job itself writes when it ran, so that nothing is taken on the ledger's word."""
    script = f"start=$EPOCHREALTIME; {' '.join(job['command'])}; echo {name} $start $EPOCHREALTIME >> stamps"
    return job | {"name": name, "command": ["bash", "-c", script], "env": {"LC_ALL": "C"}}


def _spans(running):
    rows = [line.split() for line in (running.dir / "stamps").read_text().splitlines()]
    (running.dir / "stamps").unlink()
    spans = {name: (float(start), float(end)) for name, start, end in rows}
    if len(spans) < len(rows):
        raise AssertionError("a job ran twice")
    return spans
