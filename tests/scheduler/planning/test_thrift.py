"""Blocks under a node, ranges, looking ahead, and giving back what no job needs."""

import pytest

from pilotq.config.site import Goal
from pilotq.model.resources import Resources
from pilotq.scheduler.planning.forecast import forecast
from pilotq.scheduler.planning.model import Conditions
from pilotq.scheduler.planning.planner import plan_blocks
from support.planning import actions, busy, cluster, cores, idle, jobs, sizes

GIB = 1 << 30


def shared(*demand, **settings):
    return plan_blocks(cluster(shared_nodes=True, **settings), demand, [], 0.0)


def test_a_few_jobs_get_only_their_cores_and_their_share_of_the_memory():
    (block,) = shared(jobs(3, time=30), memory_per_node=16 * GIB, min_work=0.0).submit
    assert (block.nodes, block.part) == (1, Resources(3, 6 * GIB))
    (block,) = shared(jobs(1, memory=10 * GIB, gpus=1), memory_per_node=16 * GIB, gpus_per_node=4).submit
    assert block.part == Resources(1, 10 * GIB, 1)


@pytest.mark.parametrize(
    ("demand", "settings"),
    [
        (jobs(1, memory=GIB), {}),
        (jobs(1, alone=True), {}),
        (jobs(1, **{"node.licence": 1}), {"resources": {"licence": 2}}),
        (jobs(1), {"node_granularity": 2}),
        (jobs(1), {"max_blocks": 1}),
    ],
)
def test_whole_nodes_are_asked_for_where_a_part_would_not_do(demand, settings):
    assert [block.part for block in shared(demand, **settings).submit] == [None]


def test_a_wave_of_short_jobs_includes_one_core_for_what_follows():
    assert cores(shared(jobs(64), max_nodes=4)) == [1, 7, 8, 8, 8]


def test_long_jobs_get_one_core_on_each_node_which_can_go_with_them():
    assert cores(shared(jobs(6, time=3000))) == [3, 3]
    assert {block.part.cores for block in shared(jobs(6, time=3000)).submit} == {1}


def test_blocks_may_start_narrower_and_shorter_but_always_fit_a_job():
    site = cluster(max_nodes=20, max_block_time=86400.0)
    blocks = plan_blocks(site, [jobs(5000, time=600)], [], 0.0).submit
    assert {block.fewest_nodes for block in blocks if block.nodes > 1} == {1}
    assert all(1800 <= site.offered_time(block.shortest) < 2000 < block.walltime for block in blocks)
    for settings in ({"fill_gaps": False}, {"lrm": "pbs"}):
        blocks = plan_blocks(cluster(**settings), [jobs(5000, time=600)], [], 0.0).submit
        assert {(block.fewest_nodes, block.shortest) for block in blocks} == {(None, None)}


def test_unknown_jobs_start_small_and_grow_while_none_ends():
    def nodes(age):
        blocks = [busy("a", 1, 8)] if age else []
        return sum(sizes(plan_blocks(cluster(), [jobs(2000, 8 * bool(age), age=age)], blocks, age)))

    assert nodes(0) < 100 and nodes(0) < nodes(4) < nodes(60) == 250


def test_the_goal_trades_nodes_for_time():
    asked = [
        sum(sizes(plan_blocks(cluster(goal=goal), [jobs(9000, run_time=2)], [], 0.0)))
        for goal in (Goal.CHEAP, Goal.BALANCED, Goal.FAST)
    ]
    assert asked[0] * 2 < asked[1] < asked[2] / 2


@pytest.mark.parametrize(("age", "wait", "nodes"), [(100, 300, 0), (350, 300, 10), (350, 20, 0), (560, 60, 10)])
def test_the_next_stage_is_asked_for_one_queue_wait_ahead(age, wait, nodes):
    demand = [jobs(0, 1, run_time=600, age=age, stage="a"), jobs(0, waiting=88, time=1200, stage="b", after=("a",))]
    assert sum(sizes(plan_blocks(cluster(), demand, [busy("x", 1, 1)], age, Conditions((wait,))))) == nodes


def test_nothing_is_asked_for_ahead_of_a_parent_whose_length_is_unknown():
    demand = [jobs(0, 1, age=50, stage="a"), jobs(0, waiting=88, time=1200, stage="b", after=("a",))]
    assert actions(plan_blocks(cluster(), demand, [busy("x", 1, 1)], 50, Conditions((600,)))) == {}


@pytest.mark.parametrize(
    ("conditions", "settings", "kept", "gone"),
    [
        (Conditions((300,)), {}, 1, 3),
        (Conditions((300,), attached=True), {}, 300, 320),
        (Conditions((300,)), {"idle_timeout": 50.0}, 49, 50),
    ],
)
def test_how_long_a_block_is_kept_with_no_job_left(conditions, settings, kept, gone):
    plans = [plan_blocks(cluster(**settings), [], [idle("a", 1)], now, conditions) for now in (kept, gone)]
    assert [set(plan.release) for plan in plans] == [set(), {"a"}]


def test_a_block_gives_back_the_idle_nodes_that_no_job_in_sight_needs():
    block = busy("a", 4, 1, idle_nodes=(("n2", 0.0), ("n3", 0.0), ("n4", 0.0)))

    def given_back(*demand):
        return plan_blocks(cluster(), demand, [block], 10.0).give_back.get("a", ())

    assert given_back(jobs(0, 1, time=900)) == ("n2", "n3", "n4")
    assert len(given_back(jobs(12, 1, time=900))) == 2
    assert len(given_back(jobs(0, 1, run_time=12, age=10, stage="a"), jobs(0, waiting=24, time=900, after=("a",)))) == 1


@pytest.mark.parametrize(("lrm", "renumbers"), [("slurm", False), ("pbs", True)])
def test_where_nodes_get_new_numbers_a_block_either_shrinks_or_serves_jobs_of_several(lrm, renumbers):
    site, whole = cluster(lrm=lrm), busy("a", 4, 16, idle_nodes=(("n3", 0.0), ("n4", 0.0)))
    plan = plan_blocks(site, [jobs(0, 1, nodes=2, time=900)], [whole], 10.0)
    assert bool(plan.give_back) != renumbers
    shrunk = busy("a", 3, 1, renumbered=renumbers)
    plan = plan_blocks(site, [jobs(0, 1, time=900), jobs(1, nodes=2, time=900)], [shrunk], 10.0)
    assert [new.nodes for new in plan.submit] == ([2] if renumbers else [])


def test_the_forecast_follows_dependencies_and_counts_the_empty_parts_of_nodes():
    demand = [jobs(64, time=600, stage="a"), jobs(0, waiting=1, time=1800, stage="b", after=("a",))]
    parts, whole = (
        forecast([cluster(max_nodes=4, shared_nodes=one)], demand, {}, {}, Goal.BALANCED) for one in (True, False)
    )
    assert parts.ends == whole.ends == {"a": 1212, "b": 3012}
    assert (parts.node_hours, whole.node_hours) == pytest.approx((4 * 1212 / 3600 + 0.5 / 8, 4 * 1212 / 3600 + 0.5))


@pytest.mark.parametrize("max_nodes", [1, 2])
def test_a_block_whose_set_up_was_slow_gets_a_moment_to_take_the_job_that_it_came_for(max_nodes):
    site = cluster(max_nodes=max_nodes, max_block_time=3600.0)
    demand, block = [jobs(1, time=site.offered_time(3600.0))], idle("b", 1, since=120.0, joined_at=120.0)
    assert not actions(plan_blocks(site, demand, [block], 121.0))
    assert plan_blocks(site, demand, [block], 131.0).release.keys() == {"b"}
