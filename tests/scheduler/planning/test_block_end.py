"""How long blocks are, and which jobs start in them, so that a block's end cuts little work short."""

import math
from dataclasses import replace

import pytest

from pilotq.agent.reporting.results import time_after_cut
from pilotq.config.jobs.safe_time import Turn, kept_back, longest_time, safe_time, time_to_start
from pilotq.model.shape import Shape
from pilotq.model.stage import Runs
from pilotq.scheduler.planning.model import Basis, Demand
from pilotq.scheduler.planning.planner import plan_blocks
from support.planning import actions, cluster, idle, jobs, queued

HOUR = 3600.0
DAY = cluster(max_block_time=24 * HOUR)


@pytest.mark.parametrize(
    ("stated", "runs", "least", "most"),
    [
        (0, Runs(), math.inf, math.inf),
        (0, Runs(10, 12), math.inf, math.inf),  # These ran in another batch.
        (0, Runs(10, 12, earlier=20), 12, 20),
        (100, Runs(), 300, 330),
        (100, Runs(running=5, mean_age=400), math.inf, math.inf),
        (100, Runs(longest_cut=400), math.inf, math.inf),
        (100, Runs(20, 30, ended=500), 30, 40),
        (0, Runs(20, 20, ended=1), 60, 70),
        (0, Runs(20, 20, ended=1, running=99, mean_age=20), 2000, 4000),  # The quickest of a hundred says little.
        (0, Runs(20, 900, ended=500), 900, 1200),
        (0, Runs(20, 30, ended=500, longest_cut=900), 900, 1200),
    ],
)
def test_the_time_that_a_job_is_unlikely_to_outlast(stated, runs, least, most):
    assert least <= safe_time(stated, runs) <= most


@pytest.mark.parametrize(
    ("shape", "runs", "site", "hours"),
    [
        ({}, Runs(), DAY, 18),
        ({"time": HOUR}, Runs(), DAY, 3.2),
        ({"time": HOUR}, Runs(60, 60, ended=100), DAY, 1),
        ({"time": 20 * HOUR}, Runs(), DAY, 20),
        ({"time": 20 * HOUR}, Runs(60, 60, ended=100), DAY, 12),
        ({"time": 20 * HOUR, "once": True}, Runs(60, 60, ended=100), DAY, 20),
        ({}, Runs(20 * HOUR, 21 * HOUR, ended=9), DAY, 21),
        ({"time": 20 * HOUR, "checkpoint": True}, Runs(), DAY, 1 / 6),
        ({"time": HOUR}, Runs(), cluster(lrm="manual"), 1),
        ({}, Runs(), cluster(max_block_time=None), 0),
        ({}, Runs(), replace(DAY, max_node_hours=8000.0), 6),
    ],
)
def test_the_time_that_a_block_must_have_left(shape, runs, site, hours):
    seconds = time_to_start(Shape.of(**shape), runs, site, longest_time(site, 0.0))
    assert seconds == pytest.approx(hours * HOUR, rel=0.01)


@pytest.mark.parametrize("lrm", ["slurm", "pbs", "lsf", "sge"])
@pytest.mark.parametrize("stated", [0, 8 * HOUR])
def test_jobs_that_may_be_long_get_the_longest_block_and_no_gap(lrm, stated):
    blocks = plan_blocks(cluster(lrm=lrm, max_block_time=24 * HOUR), [jobs(96, time=stated)], [], 0.0).submit
    assert {(block.walltime, block.shortest) for block in blocks} == {(24 * HOUR, None)}


def test_an_old_block_counts_for_short_jobs_and_not_for_unknown_ones():
    old = [idle("a", 1, since=20 * HOUR, walltime=24 * HOUR)]
    assert actions(plan_blocks(DAY, [jobs(8, run_time=60)], old, 20 * HOUR)) == {}
    assert actions(plan_blocks(DAY, [jobs(8)], old, 20 * HOUR)).keys() == {"submit", "release"}


def test_one_short_block_tries_unknown_jobs_while_the_long_ones_wait():
    long = [queued("long", 4, 24 * HOUR, basis=Basis.BLIND)]
    assert actions(plan_blocks(DAY, [jobs(32)], long, 10.0)) == {}
    (trial,) = plan_blocks(DAY, [jobs(32)], long, 60.0).submit
    assert (trial.nodes, trial.basis) == (1, Basis.TRIAL)
    assert trial.walltime < 900
    both = [*long, queued("trial", 1, trial.walltime, basis=Basis.TRIAL)]
    assert actions(plan_blocks(DAY, [jobs(32)], both, 600.0)) == {}
    assert plan_blocks(DAY, [], both, 600.0).cancel.keys() == {"long", "trial"}


@pytest.mark.parametrize("demand", [jobs(32, once=True), Demand(Shape(), 32, runs=Runs(longest_cut=300))])
def test_no_trial_for_jobs_that_may_not_start_twice_or_have_outlasted_one(demand):
    assert actions(plan_blocks(DAY, [demand], [queued("long", 4, 24 * HOUR)], 60.0)) == {}


def test_long_queued_blocks_give_way_when_their_jobs_turn_out_short():
    plan = plan_blocks(DAY, [jobs(32, run_time=120)], [queued("long", 4, 24 * HOUR, basis=Basis.BLIND)], 300.0)
    assert plan.cancel.keys() == {"long"}
    assert {block.shortest for block in plan.submit} == {240}


def test_a_later_stage_that_needs_more_time_keeps_out_of_the_queue():
    first, later = Turn("b", Shape(), 1, 60), Turn("b", Shape(), 0, HOUR)
    assert kept_back([first, later]) == {later}
    assert kept_back([first, later._replace(batch="other"), later._replace(time=10)]) == set()


def test_a_job_that_was_cut_short_needs_the_longest_block():
    assert time_after_cut(120, 0, DAY.longest_job) == DAY.longest_job
    assert time_after_cut(120, 0, math.inf) == 240
