"""Judges a trial from what the jobs wrote, what was done to the agents, and the bare ledger. No pilotq code is used."""

import math
import struct
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..recount import discrepancies
from .workload import fates, parents_of

_RECORD = struct.Struct("<BHIQq")  # of an output log


@dataclass
class Run:
    pid: int
    agent: int  # its pid
    started: float
    start_line: int
    ended: float = math.inf
    end_line: float = math.inf
    was_cut: bool = False  # Its work was killed, and its shell went on.


class Strike(NamedTuple):
    """A fault that may cost an agent its jobs: those that it had at some time from `since` to `until`."""

    kind: str
    agent: int
    since: float
    until: float


@dataclass
class Verdict:
    problems: list[str] = field(default_factory=list)
    reruns: Counter = field(default_factory=Counter)  # by the kind of fault


def read_witness(lines):
    """Each job's runs, in the order that they started."""
    runs = defaultdict(list)
    for number, line in enumerate(lines):
        word, job, pid, agent, at = line.split()
        if word == "start":
            runs[job].append(Run(int(pid), int(agent), float(at), number))
        else:
            run = next(run for run in reversed(runs[job]) if run.pid == int(pid))
            run.ended, run.end_line, run.was_cut = float(at), number, word == "cut"
    return runs


def judge(tasks, witness, strikes, dump):
    runs, jobs, fate, parents = read_witness(witness), dump.each("job"), fates(tasks), parents_of(tasks)
    verdict = Verdict(discrepancies(dump))
    problems = verdict.problems
    problems += (f"{job} was never submitted" for job in (jobs.keys() | runs.keys()) - fate.keys())
    for task in tasks:
        own, state = runs[task.id], jobs.get(task.id, {}).get("state", "lost")
        due = {"skipped": 0, "done": 1, "failed": 1 + task.retries}[fate[task.id]]
        finished = [run for run in own if run.ended < math.inf and not run.was_cut]
        if state != fate[task.id]:
            problems.append(f"{task.id} is {state}, and should be {fate[task.id]}")
        elif len(finished) < due:
            problems.append(f"{task.id} is {state} after {len(finished)} whole runs, and needs {due}")
        elif due and _output(dump, jobs[task.id]) not in [f"{task.id} {run.pid}\n" for run in finished]:
            problems.append(f"{task.id} is {state}, and its output is not that of a whole run")
        for parent in parents[task.id] if own else ():
            if fate[parent] != "done" or not any(run.end_line < own[0].start_line for run in runs[parent]):
                problems.append(f"{task.id} started before its parent {parent} was done")
        if (extra := len(own) - due) > 0:
            causes = list(filter(None, (_cause(run, strikes) for run in own)))
            verdict.reruns.update(causes[:extra])
            if len(causes) < extra:
                problems.append(f"{task.id} ran again although its agent was not lost: {own}")
    problems += (
        f"block {name} is left over" for name, block in dump.each("block").items() if block["state"] != "ended"
    )
    return verdict


def _cause(run, strikes):
    suspects = [
        hit for hit in strikes if hit.agent == run.agent and run.started <= hit.until and hit.since <= run.ended
    ]
    return suspects[-1].kind if suspects else None


def _output(dump, job):
    if "log_last" not in job:
        return ""
    with Path(dump[f"agent:{job['agent']}"]["log"]).open("rb") as log:
        log.seek(int(job["log_last"]))
        _, name_size, size, _, _ = _RECORD.unpack(log.read(_RECORD.size))
        return log.read(name_size + size)[name_size:].decode()
