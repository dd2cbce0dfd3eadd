"""One seeded trial. The seed fixes the jobs, the faults, their order and their lengths; the timing is the machine's."""

import contextlib
import subprocess
import time
from dataclasses import dataclass
from random import Random

from pilotq.config.jobs.fields import check_fields, completed
from pilotq.config.jobs.placement import ShapeClassifier
from pilotq.ledger.submitting.admission import admit
from pilotq.ledger.submitting.spool import NewJob, Spool

from ..basics import wait_for
from ..recount import Dump
from .catalogue import FAULTS
from .checker import Verdict, judge
from .rig import SITES, Rig, patiently
from .workload import Task, wave

_PATIENCE = 150


@dataclass
class Outcome:
    jobs: int
    recoveries: list[tuple[str, float]]  # a kind of fault, and seconds
    verdict: Verdict


def schedule(seed, count, kinds=tuple(FAULTS)):
    """Every kind comes once before any comes again."""
    random = Random(seed)
    return [kind for _ in range(0, count, len(kinds)) for kind in random.sample(kinds, len(kinds))][:count]


def run_trial(folder, seed, faults, wave_size, say=print):
    """Before each fault comes a wave of jobs. A full disk is left out where no small one can be mounted."""
    with Rig(folder, megabytes=128 + len(faults) * wave_size // 80) as rig:
        trial = _Trial(rig, seed, wave_size)
        for number, kind in enumerate(faults):
            if kind != "fill disk" or rig.can_fill:
                say(f"seed {seed}, fault {number + 1} of {len(faults)}: {kind}")
                say(f"  recovered in {trial.round(number, kind):.1f} s")
        return trial.finish()


def conclude(lab, store, tasks, strikes, process_patience=20):
    """Lets the jobs end, stops pilotq, and judges. What never ends is for the checker to name."""

    def at_rest():
        counts = store.get("hgetall", "counts")
        return not any(int(counts.get(state, 0)) for state in ("waiting", "ready", "queued", "running"))

    with contextlib.suppress(AssertionError):
        wait_for(lambda: patiently(at_rest), "the jobs to end", _PATIENCE, 0.2)
    lab.run("down", status=None)
    verdict = judge(tasks, lab.lines("witness"), strikes, Dump.of(store))
    with contextlib.suppress(AssertionError):
        wait_for(lambda: not lab.processes(), "the processes to end", process_patience, 0.2)
    verdict.problems += (f"a process is left over: {process.cmdline()}" for process in lab.processes())
    return verdict


class _Trial:
    def __init__(self, rig, seed, wave_size):
        self._rig, self._lab, self._seed, self._size = rig, rig.lab, seed, wave_size
        self._tasks, self._wave, self._recoveries = [], [], []
        self._classifier = ShapeClassifier(rig.reader.sites().values())

    def round(self, number, kind):
        rig, batch, random = self._rig, f"wave{number}", Random(f"{self._seed} fault {number}")
        self._wave = wave(Random(f"{self._seed} wave {number}"), batch, self._size, self._wave)
        self._tasks += self._wave
        cap = "--max-running 6" if number % 3 == 2 else ""
        submit = f"submit --batch {batch} {cap} {self._lab.jsonl(task.job() for task in self._wave)}"
        known_strikes, over = len(rig.strikes), None
        if kind == "kill client":
            over = self._kill_client(submit, batch)
        wait_for(lambda: self._lab.run(submit, status=None).returncode == 0, "a submission", _PATIENCE)
        if not over:
            wait_for(lambda: any(job.startswith(f"{batch}/") for job in rig.runs()), "the wave", _PATIENCE, 0.1)
            time.sleep(random.uniform(0, 0.5))
            over = FAULTS[kind](rig, random) or time.monotonic()
        self._recover(f"probe{number}", rig.strikes[known_strikes:])
        self._recoveries.append((kind, seconds := time.monotonic() - over))
        return seconds

    def finish(self):
        verdict = conclude(self._lab, self._rig.store, self._tasks, self._rig.strikes)
        verdict.problems += self._rig.problems
        return Outcome(len(self._tasks), self._recoveries, verdict)

    def _kill_client(self, submit, batch):
        """As soon as it has begun to store its jobs."""
        store, client = self._rig.store, self._lab.start(submit, stdout=subprocess.DEVNULL)
        wait_for(lambda: client.poll() is not None or store.get("exists", f"submitting:{batch}"), "a lock", 60, 0.001)
        client.kill()
        client.wait()
        stored = self._rig.reader.batch(batch)
        assert not stored or stored.total == self._size, "a killed client left a part of its batch"
        return time.monotonic()

    def _recover(self, batch, strikes):
        """Until each site has run a new job, and the ledger has none down to a struck agent that is gone."""
        rig, struck = self._rig, {strike.agent for strike in strikes}
        probes = [Task(f"{batch}/{site}", more={"sites": [site], "priority": 5}) for site in SITES]
        self._tasks += probes
        new_jobs = [NewJob(completed(check_fields(probe.job()), {}), probe.id) for probe in probes]
        with contextlib.closing(Spool(batch, new_jobs, self._classifier)) as spool:
            context = {"cwd": str(self._lab.dir)}
            wait_for(lambda: patiently(lambda: admit(rig.store, batch, spool, context)), "Redis", _PATIENCE)

        def recovered():
            if rig.reader.batch(batch).counts["done"] < len(probes):
                return False
            pids = {int(agent["pid"]) for agent in rig.reader.agents().values()}
            return rig.reader.scheduler() and (pids & struck) <= {agent.pid for agent in rig.agents()}

        wait_for(lambda: patiently(recovered), f"{batch} to be done", _PATIENCE, 0.1)
