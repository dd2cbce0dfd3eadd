"""The simulator that measures the planner, on cases that can be worked out on paper."""

import importlib
import random
from types import SimpleNamespace

import pytest

from support.basics import ROOT, outside_data
from support.planning import cluster


@pytest.fixture
def sim(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    names = ("clock", "cluster", "run", "workloads")
    return SimpleNamespace(**{name: importlib.import_module(f"benchmarks.simulator.{name}") for name in names})


def on_idle_cluster(sim, workload, strategy, **settings):
    machine = sim.cluster.Machine(4, 8, load=0, cycle=1, prolog=10, agent_start=2, dispatch=0)
    return sim.run.simulate(workload, strategy, site=cluster(max_nodes=4, **settings), machine=machine)


@pytest.mark.parametrize(
    ("strategy", "seconds", "held"),
    [("one block", 313, 312), ("scaled by count", 313, 312), ("job per task", 333, 330)],
)
def test_baselines_run_three_waves(sim, strategy, seconds, held):
    result = on_idle_cluster(sim, sim.workloads.equal_tasks(96, 100), strategy)
    assert (result.seconds, result.charged * 3600, result.used * 3600) == pytest.approx((seconds, 4 * held, 1200))


def test_pilotq_is_charged_until_its_last_block_has_ended(sim):
    result = on_idle_cluster(sim, sim.workloads.equal_tasks(96, 100), "pilotq")
    assert result.seconds == 313
    assert result.lingering * 3600 == pytest.approx(4 * 2, abs=4)
    assert result.charged == pytest.approx(result.used + result.starting + result.lingering)


def test_blocks_that_expire_are_replaced_until_every_job_is_done(sim):
    result = on_idle_cluster(sim, sim.workloads.equal_tasks(960, 5), "pilotq, no time stated", max_block_time=60.0)
    assert result.batch_jobs > 4
    assert result.cut == 0
    assert result.charged >= result.used + result.starting + result.cut - 1e-9


@pytest.mark.parametrize("stating", ["no time stated", "a third stated", "thrice stated"])
def test_jobs_of_very_different_lengths_are_not_cut_short_and_end_when_forecast(sim, stating):
    rng = random.Random(1)
    workload = sim.workloads.Workload("uneven", [rng.uniform(60, 720) for _ in range(96)], ["task"] * 96)
    result = on_idle_cluster(sim, workload, f"pilotq, {stating}", max_block_time=1800.0)
    assert result.cut == 0
    assert result.right >= 0.9 * result.ranges > 10


def test_backfill_never_delays_the_first_job_in_line(sim):
    clock, starts = sim.clock.Clock(), {}
    batch = sim.cluster.Cluster(sim.cluster.Machine(4, 1, load=0, cycle=1), clock, 0)
    for name, cores, seconds in [("running", 3, 100), ("first", 4, 50), ("long", 1, 200), ("short", 1, 90)]:

        def on_start(job, name=name, seconds=seconds):
            starts[name] = clock.now
            clock.after(seconds, batch.end, job)

        batch.submit(cores, 1, seconds, on_start)
    clock.run_until(lambda: len(starts) == 4)
    assert starts == {"running": 1, "short": 1, "first": 102, "long": 153}


def start_all(sim, machine, *requests):
    """Returns the batch jobs after ten passes. None of them ends."""
    batch = sim.cluster.Cluster(machine, clock := sim.clock.Clock(), 0)
    jobs = [batch.submit(*size, lambda _: None, **ranges) for size, ranges in requests]
    clock.at(10, list)
    clock.run_until(lambda: clock.now >= 10)
    return jobs


def test_a_job_with_ranges_gets_the_gap_and_no_more_nodes_than_have_room(sim):
    machine = sim.cluster.Machine(4, 8, load=0, cycle=1)
    before = [((2, 8, 600), {}), ((4, 8, 600), {})]
    *_, fixed, ranged = start_all(
        sim, machine, *before, ((4, 1, 900), {}), ((4, 1, 900), {"fewest_nodes": 1, "shortest": 60})
    )
    assert (fixed.started, ranged.nodes, ranged.walltime) == (None, 2, 600)


def test_the_limited_cluster_runs_and_backfills_only_a_users_first_jobs(sim):
    machine = sim.cluster.Machine(4, 8, load=0, cycle=1, most_running=20, backfill_depth=10)
    assert sum(job.started is not None for job in start_all(sim, machine, *[((1, 1, 60), {})] * 30)) == 20
    for wide, starts in ((10, True), (11, False)):
        *_, small = start_all(sim, machine, ((3, 8, 600), {}), *[((4, 8, 60), {})] * wide, ((1, 1, 60), {}))
        assert (small.started is not None) == starts


def test_scaling_by_count_finishes_a_task_of_over_an_hour(sim):
    assert (
        on_idle_cluster(sim, sim.workloads.equal_tasks(1, 5000), "scaled by count", max_block_time=4e4).seconds == 5013
    )


def test_a_seed_gives_one_result_and_no_run_beats_the_critical_path(sim):
    blast = sim.workloads.from_trace(outside_data("workloads/blast.csv"))
    assert (blast.width(sim.cluster.Machine().charged), round(blast.critical_path, 2)) == (300, 119.35)
    for strategy in sim.run.STRATEGIES:
        result = sim.run.simulate(blast, strategy, seed=4)
        assert result == sim.run.simulate(blast, strategy, seed=4)
        assert result.seconds > blast.critical_path
        assert result.charged > result.used


@pytest.mark.slow
def test_a_backlog_is_not_left_behind_wide_blocks_when_the_small_one_ends(sim):
    """On this cluster only single nodes come free for hours."""
    genome = sim.workloads.from_trace(outside_data("workloads/1000genome.csv"))
    planned, scaled = (sim.run.simulate(genome, way, seed=19).seconds for way in ("pilotq", "scaled by count"))
    assert planned < 1.5 * scaled
