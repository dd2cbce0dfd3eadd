"""Seeded jobs that write down their own starts and ends, and what must come of them."""

from dataclasses import dataclass, field

LONG_JOBS = 4  # at the head of each wave
# Appends to one local file are atomic and ordered, so the file's order is the order of events.
# Like most real scripts, it goes on to its usual exit status when its work is killed.
_SCRIPT = (
    "agent=${AGENT_PID:-0}; "
    'echo "start $PILOTQ_JOB $$ $agent $EPOCHREALTIME" >>witness; echo "$PILOTQ_JOB $$"; '
    "word=end; [ $1 = 0 ] || sleep $1 || word=cut; "
    'echo "$word $PILOTQ_JOB $$ $agent $EPOCHREALTIME" >>witness; exit $2'
)


@dataclass(frozen=True)
class Task:
    id: str
    seconds: float = 0
    parents: tuple[str, ...] = ()  # ids, or whole batches
    exit_code: int = 0
    retries: int = 0
    more: dict = field(default_factory=dict)

    def job(self):
        command = ["env", "LC_ALL=C", "bash", "-c", _SCRIPT, "job", str(self.seconds), str(self.exit_code)]
        fields = {"name": self.id.partition("/")[2], "command": command, "after": list(self.parents)}
        return fields | {"retries": self.retries} | self.more


def wave(random, batch, size, earlier):
    """Mostly very short jobs, with a few that outlast a fault. `earlier` is the wave before, if any."""
    tasks = []
    for number in range(size):
        seconds = random.choice((2, 4, 6)) if number < LONG_JOBS else random.choice((0, 0, 0, 0.02, 0.1, 0.4))
        # Shallow, so that few are skipped, and the long ones hold up little.
        sources = tasks[LONG_JOBS : size // 2] + list(earlier[: size // 2])
        parents = {random.choice(sources).id for _ in range(random.choice((0, 0, 1, 2)) if sources else 0)}
        if number == size - 1 and earlier:
            parents.add(earlier[0].id.partition("/")[0])
        fails = number >= size // 3 and random.random() < 0.003
        more = {"cores": 2} if random.random() < 0.02 else {}
        if random.random() < 0.2:  # These are enough shapes to share work queues.
            more |= {"memory": f"{random.randint(50, 200)}M", "time": random.randint(1, 8)}
        parents = () if number < LONG_JOBS else tuple(sorted(parents))
        tasks.append(Task(f"{batch}/{number}", seconds, parents, 7 * fails, random.randrange(2), more))
    return tasks


def parents_of(tasks):
    """For each id, its parents' ids, with whole batches spelled out."""
    batches = {}
    for task in tasks:
        batches.setdefault(task.id.partition("/")[0], []).append(task.id)
    return {task.id: [one for parent in task.parents for one in batches.get(parent, [parent])] for task in tasks}


def fates(tasks):
    """The state that each must end in, whatever is done to pilotq. Parents come first in `tasks`."""
    parents, fate = parents_of(tasks), {}
    for task in tasks:
        blocked = any(fate[parent] != "done" for parent in parents[task.id])
        fate[task.id] = "skipped" if blocked else "failed" if task.exit_code else "done"
    return fate
