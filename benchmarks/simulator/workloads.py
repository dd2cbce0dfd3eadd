"""The tasks to run. Each takes one core."""

import csv
import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property


@dataclass
class Workload:
    """Tasks are numbered from 0, parents first."""

    name: str
    seconds: list[float]
    programs: list[str]
    parents: dict[int, list[int]] = field(default_factory=dict)
    arrivals: list[float] | None = None  # without them, all are submitted at once

    @cached_property
    def work(self):
        return sum(self.seconds)

    @cached_property
    def children(self):
        children = defaultdict(list)
        for task, parents in self.parents.items():
            for parent in parents:
                children[parent].append(task)
        return dict(children)

    @cached_property
    def stated(self):
        """What a careful user would give as each program's time: its longest run and a fifth, in whole minutes."""
        longest = defaultdict(float)
        for program, seconds in zip(self.programs, self.seconds, strict=True):
            longest[program] = max(longest[program], seconds)
        return {program: max(math.ceil(seconds * 1.2 / 60), 1) * 60.0 for program, seconds in longest.items()}

    @cached_property
    def critical_path(self):
        ends = []
        for task, seconds in enumerate(self.seconds):
            start = self.arrivals[task] if self.arrivals else 0.0
            ends.append(max([start, *(ends[parent] for parent in self.parents.get(task, ()))]) + seconds)
        return max(ends)

    @cached_property
    def width(self):
        """The most tasks on one level, or the most that would overlap if each ran as it arrived."""
        if self.arrivals:
            spans = [(start, start + seconds) for start, seconds in zip(self.arrivals, self.seconds, strict=True)]
            return max(sum(start <= time < end for start, end in spans) for time in self.arrivals)
        levels = [0] * len(self.seconds)
        for task, parents in self.parents.items():
            levels[task] = 1 + max(levels[parent] for parent in parents)
        return max(Counter(levels).values())


def from_trace(path):
    """A CSV file with the columns id, program, runtime_s and after."""
    with open(path, newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    number = {row["id"]: task for task, row in enumerate(rows)}
    parents = {task: [number[name] for name in row["after"].split()] for task, row in enumerate(rows) if row["after"]}
    return Workload(path.stem, [float(row["runtime_s"]) for row in rows], [row["program"] for row in rows], parents)


def equal_tasks(count, seconds):
    return Workload(f"{count} x {seconds:g} s", [float(seconds)] * count, ["task"] * count)


def million():
    rng = random.Random("million")
    return Workload("million", [rng.uniform(1, 3) for _ in range(10**6)], ["task"] * 10**6)


def trickle():
    rng, arrivals = random.Random("trickle"), [0.0]
    while len(arrivals) < 200:
        arrivals.append(arrivals[-1] + rng.expovariate(1 / 45))
    return Workload("trickle", [rng.uniform(30, 90) for _ in arrivals], ["task"] * len(arrivals), arrivals=arrivals)
