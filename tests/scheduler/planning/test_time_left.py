"""The range of the time that is left, and what a job counts against a budget."""

import pytest

from pilotq.model.budget import Budget
from pilotq.model.records import Group
from pilotq.model.shape import Shape
from pilotq.model.stage import Runs, Stage
from pilotq.scheduler.planning.demand.limits import SharedLimits, over_budget
from pilotq.scheduler.planning.model import Demand
from pilotq.scheduler.planning.time_left import Estimator, Unknown
from support.planning import cluster

SITE = cluster(max_nodes=1, max_block_time=36_000.0)


def left(pending, runs, **shape):
    demand = [Demand(Shape.of(**shape), pending, runs.running, runs, stage=Stage("b|s"))]
    return Estimator([SITE], demand, {}, {SITE.name: 1}).time_left({"b|s"})


def test_many_like_jobs_give_a_narrow_range_whatever_pause_came_before():
    for elapsed in (100, 5000):
        found = left(800, Runs(10, 11, 5, 80, 8, 5, 0.5, elapsed=elapsed))
        assert 950 < found.least < 1005 < found.most < 1150


@pytest.mark.parametrize(
    ("runs", "shape", "words"),
    [
        (Runs(running=8, mean_age=5), {}, "they state no time"),
        (Runs(1, 1, running=8, mean_age=5), {}, "they state no time"),  # These ran in another batch.
        (Runs(running=8, mean_age=500), {"time": 60}, "outlasted their time"),
        (Runs(0.2, 0.5, 30, 100, 3, 30), {}, "as long as 3 running jobs"),
    ],
)
def test_it_says_when_it_cannot_tell(runs, shape, words):
    found = left(0, runs, **shape)
    assert isinstance(found, Unknown)
    assert words in found.words


@pytest.mark.parametrize(
    ("shape", "runs", "running", "hours", "room"),
    [
        ("cores=2 time=3600", Runs(), 0, 9, 4),
        ("cores=2 time=3600", Runs(running=3), 3, 9, 1),
        ("cores=2 time=3600", Runs(running=3, mean_age=5000), 3, 9, 0),
        ("cores=1 time=3600", Runs(7200, 7200, ended=5), 0, 9, 4),
        ("cores=1 time=3600 nodes=1 alone=1", Runs(), 0, 9, 1),
        ("cores=1", Runs(), 0, 100, 10),
        ("cores=1", Runs(), 0, 1, 1),
        ("cores=1", Runs(running=1), 1, 1, 0),
        ("cores=1", Runs(), 0, 0, 0),
        ("cores=1", Runs(600, 900, ended=50), 0, 1, 4),
    ],
)
def test_how_many_more_jobs_a_budget_covers(shape, runs, running, hours, room):
    group = Group("b", shape, ready=99, running={"cluster": running}, runs=runs, budgets=(Budget("core", hours, 0),))
    assert SharedLimits([group], {}, [SITE]).room(group) == room
    assert bool(list(over_budget([group], [SITE]))) == (not room and not running)


@pytest.mark.parametrize(
    ("settings", "account"),
    [
        ({}, None),
        ({"project": "a"}, "a"),
        ({"directives": ("--account=b", "--qos=x")}, "b"),
        ({"directives": ("-A c",)}, "c"),
        ({"submit_env": {"SBATCH_ACCOUNT": "d"}}, "d"),
    ],
)
def test_the_account_that_a_block_is_charged_to(settings, account):
    assert cluster(**settings).account == account
