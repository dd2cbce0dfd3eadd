"""The tasks to run."""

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
    arrivals: list[float] | None = None  # Without them, all are submitted at once.
    # This has the cores and GPUs of the programs that take more than a core.
    sizes: dict[str, tuple[int, int]] = field(default_factory=dict)
    # If this is given, a client stays attached, and submits each task so long after its parents have all ended.
    thinking: float | None = None

    def size(self, program):
        return self.sizes.get(program, (1, 0))

    def work(self, charged):
        """`charged` gives the cores that a task of some cores and GPUs counts as."""
        return (
            sum(self.seconds)
            if not self.sizes
            else sum(charged(*self.size(self.programs[task])) * seconds for task, seconds in enumerate(self.seconds))
        )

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
            ends.append(
                max([start, *(ends[parent] + (self.thinking or 0) for parent in self.parents.get(task, ()))]) + seconds
            )
        return max(ends)

    def width(self, charged):
        """Returns the most cores on one level, or the most that would overlap if each task ran as it arrived."""
        if self.arrivals:
            spans = [(start, start + seconds) for start, seconds in zip(self.arrivals, self.seconds, strict=True)]
            return max(sum(start <= time < end for start, end in spans) for time in self.arrivals)
        levels, cores = [0] * len(self.seconds), Counter()
        for task, parents in self.parents.items():
            levels[task] = 1 + max(levels[parent] for parent in parents)
        for (level, program), tasks in Counter(zip(levels, self.programs, strict=True)).items():
            cores[level] += tasks * charged(*self.size(program))
        return max(cores.values())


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


def mixed():
    rng = random.Random("mixed")
    sizes = {"small": (1, 0), "pair": (2, 0), "quad": (4, 0), "half": (8, 0), "full": (16, 0)}
    programs = rng.choices(list(sizes), (8, 4, 4, 2, 1), k=600)
    return Workload("mixed", [rng.uniform(120, 600) for _ in programs], programs, sizes=sizes)


def gpus():
    rng = random.Random("gpus")
    return Workload("gpus", [rng.uniform(600, 1200) for _ in range(200)], ["train"] * 200, sizes={"train": (2, 1)})


def rounds():
    rng, size, tasks = random.Random("rounds"), 48, 48 * 12
    parents = {task: list(range((task // size - 1) * size, task // size * size)) for task in range(size, tasks)}
    return Workload("rounds", [rng.uniform(60, 90) for _ in range(tasks)], ["trial"] * tasks, parents, thinking=5.0)


def hours():
    rng = random.Random("hours")
    return Workload("hours", [rng.uniform(1, 12) * 3600 for _ in range(96)], ["solve"] * 96)


def waves():
    """The site may hold cores for a third of the tasks."""
    rng = random.Random("waves")
    return Workload("waves", [rng.uniform(1, 4) * 3600 for _ in range(384)], ["solve"] * 384, sizes={"solve": (4, 0)})


def tail():
    """Most tasks take minutes, and a few take hours."""
    rng = random.Random("tail")
    seconds = [rng.lognormvariate(math.log(900), 1.1) for _ in range(400)]
    return Workload("tail", seconds, ["fit"] * 400, sizes={"fit": (2, 0)})


def pipeline():
    """Each of 48 samples has a short step, one of hours, and a last one. Then they are merged."""
    rng, samples = random.Random("pipeline"), 48
    steps = {"trim": (120, 480), "align": (2 * 3600, 6 * 3600), "call": (1200, 3600)}
    programs = [program for program in steps for _ in range(samples)]
    seconds = [rng.uniform(*steps[program]) for program in programs]
    parents = {task: [task - samples] for task in range(samples, len(programs))}
    parents[len(programs)] = list(range(len(programs) - samples, len(programs)))
    return Workload("pipeline", [*seconds, 600.0], [*programs, "merge"], parents, sizes={"align": (4, 0)})


LONG = {maker.__name__: maker for maker in (hours, waves, tail, pipeline)}
MADE_UP = {maker.__name__: maker for maker in (million, trickle, mixed, gpus, rounds)} | LONG
