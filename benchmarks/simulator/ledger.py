"""What pilotq's ledger would count of a workload. The real code divides it into stages, and reads the counters."""

import contextlib
from collections import Counter, deque

from pilotq.agent.reporting.results import time_after_cut
from pilotq.config.jobs.placement import ShapeClassifier
from pilotq.config.jobs.safe_time import longest_time, time_to_start
from pilotq.ledger.groups import as_stored, groups_from
from pilotq.ledger.submitting.spool import NewJob, Spool
from pilotq.model.shape import parse_shape

_RUNS_REMEMBERED = 20


class Counters:
    """The jobs of one stage and shape."""

    def __init__(self, number, stage, shape):
        self.stage, self.shape, self.kind = stage._replace(number=number), parse_shape(shape), (stage.program, shape)
        self.height = stage.height
        self.ready, self.waiting, self.running, self.runs = deque(), 0, 0, Counter()


def stages_of(workload):
    """Returns each task's stage. Tasks that come one submission after another have no links."""
    if "stages" not in vars(workload):
        has_links = workload.parents and workload.thinking is None
        tasks = range(len(workload.seconds)) if has_links else [workload.programs.index(one) for one in workload.stated]
        after = (
            {"after": [str(one + 1) for one in workload.parents[task]]}
            if has_links and task in workload.parents
            else {}
            for task in tasks
        )
        jobs = (
            NewJob({"command": [workload.programs[task]], **links}, "")
            for task, links in zip(tasks, after, strict=True)
        )
        with contextlib.closing(Spool("b", jobs, _OneShape())) as spool:
            stages = [spool.stages[name] for (name,) in spool.rows("select stage from job order by rowid")]
        by_program = dict(zip(workload.stated, stages, strict=False))
        workload.stages = stages if has_links else [by_program[program] for program in workload.programs]
    return workload.stages


class _OneShape:
    def shape_key(self, _spec):
        return ""


class Ledger:
    def __init__(self, workload, site, clock, stating):
        """Jobs state their program's time multiplied by `stating`, as far as the queue allows. Zero states none."""
        self._workload, self._site, self._clock, self._stages = workload, site, clock, stages_of(workload)
        classifier = ShapeClassifier([site])
        self._shapes = {}
        for program, time in workload.stated.items():
            cores, gpus = workload.size(program)
            stated = min(time * stating, site.longest_job)
            self._shapes[program] = classifier.shape_key({"cores": cores, "gpus": gpus, "time": stated})
        self.cuts = Counter()  # This counts how often each task was cut short.
        self._numbers, self._kinds, self._groups, self._cut = {}, {}, {}, {}
        self.ready_since = {}  # This numbers the tasks in the order in which they became ready.
        self._waits = workload.parents.keys() if workload.thinking is None else ()
        for task in self._waits:
            self.group_of(task).waiting += 1

    def group_of(self, task):
        stage = self._stages[task]
        key = stage.id, self._cut.get(task) or self._shapes[self._workload.programs[task]]
        if key not in self._groups:
            self._groups[key] = Counters(self._numbers.setdefault(stage.id, len(self._numbers)), stage, key[1])
        return self._groups[key]

    def ready(self, task):
        group = self.group_of(task)
        group.waiting -= task in self._waits
        group.ready.append(task)
        self.ready_since[task] = len(self.ready_since)
        return group

    def start(self, group):
        group.running += 1
        group.runs["last_start"] = now = _milliseconds(self._clock.now)
        group.runs["starts_ms"] += now - group.runs.setdefault("first_start", now)
        return group.ready.popleft()

    def _stop(self, group, started):
        group.running -= 1
        group.runs["starts_ms"] -= _milliseconds(started) - group.runs["first_start"]

    def done(self, group, started, seconds):
        self._stop(group, started)
        runs = group.runs
        runs["runs"] += 1
        runs["square_ms"] += (int(seconds * 1000) + 1) ** 2
        runs["run_ms"] += int(seconds * 1000) + 1
        runs["longest_ms"] = max(runs["longest_ms"], int(seconds * 1000))
        if not (group.running or group.ready or group.waiting):
            earlier, mean, longest = self._kinds.get(group.kind, (0, 0, 0))
            count = earlier + runs["runs"]
            longest = max(runs["longest_ms"], longest * earlier / count)
            self._kinds[group.kind] = min(count, _RUNS_REMEMBERED), (mean * earlier + runs["run_ms"]) / count, longest
            runs.clear()

    def cut(self, task, group, started):
        self._stop(group, started)
        self.cuts[task] += 1
        seconds = self._clock.now - started
        group.runs["cut_ms"] = max(group.runs["cut_ms"], int(seconds * 1000))
        needs = time_after_cut(seconds, group.shape.time, self._site.longest_job)
        self._cut[task] = str(group.shape._replace(time=needs))
        again = self.group_of(task)
        again.ready.appendleft(task)
        return again

    def time_to_start(self, group):
        """Returns the time that the scheduler would tell agents to have left for these jobs."""
        (stored,) = groups_from([self._stored(group)], self._clock.now)
        return time_to_start(group.shape, stored.by_stage[0].runs, self._site, longest_time(self._site, 0.0))

    def groups(self):
        """Returns the groups as the scheduler reads them."""
        unfinished = (group for group in self._groups.values() if group.ready or group.running or group.waiting)
        return groups_from(map(self._stored, unfinished), self._clock.now)

    def _stored(self, group):
        counts = {"waiting": group.waiting, "ready": len(group.ready), f"running:{self._site.name}": group.running}
        of_kind = (*self._kinds.get(group.kind, (0, 0, 0)), 1)
        return as_stored("b", group.kind[1], group.stage, {**counts, **group.runs}, of_kind)


def _milliseconds(time):
    return int(time * 1000) + 1
