"""Nodes wanted, their split and their length."""

import pytest

from pilotq.scheduler.planning.model import Conditions
from pilotq.scheduler.planning.planner import plan_blocks
from pilotq.scheduler.planning.sizing.length import overallocated
from support.planning import actions, busy, carried_out, cluster, idle, jobs, queued, sizes, words

GIB = 1 << 30


def first_plan(*demand, **settings):
    return plan_blocks(cluster(**settings), demand, [], 0.0)


@pytest.mark.parametrize(
    ("demand", "settings", "nodes", "reason"),
    [
        ([jobs(20, time=300)], {}, 3, "20 jobs ready or running would fill 3 nodes"),
        ([jobs(5000, time=300)], {"max_jobs": 199}, 25, "max_jobs is 199"),
        ([jobs(5000, time=300)], {"max_nodes": 10}, 10, "max_nodes is 10"),
        ([jobs(5000, time=300)], {"max_blocks": 2, "max_block_nodes": 3}, 6, "max_blocks is 2"),
        ([jobs(10_000, time=1)], {"min_work": 60.0}, 21, "min_work is 1m"),
        ([jobs(10_000, time=300, run_time=1)], {"min_work": 60.0}, 21, "min_work is 1m"),
        ([jobs(10_000)], {"job_time": 1.0, "min_work": 60.0}, 21, "min_work is 1m"),
        ([jobs(80)], {"min_work": 60.0}, 10, "count as 10m"),
        ([jobs(80)], {}, 4, "count as 5s"),
        ([jobs(1, time=1, nodes=5)], {}, 5, "jobs of up to 5 nodes"),
        ([jobs(10, memory=6 * GIB, time=300)], {"memory_per_node": 16 * GIB}, 5, "would fill 5 nodes"),
        ([jobs(10, gpus=1)], {"gpus_per_node": 4}, 3, "would fill 3 nodes"),
        ([jobs(4, cores=5, time=300), jobs(12, time=300)], {}, 4, "would fill 4 nodes"),
        ([jobs(0, waiting=500)], {}, 0, "ask for no nodes"),
    ],
)
def test_nodes_wanted(demand, settings, nodes, reason):
    plan = first_plan(*demand, **settings)
    assert sum(sizes(plan)) == nodes
    assert reason in words(plan)


def test_queued_and_running_blocks_are_subtracted():
    plan = plan_blocks(cluster(), [jobs(64, 16, time=300)], [busy("a", 2, 16), queued("b", 3)], 10.0)
    assert sum(sizes(plan)) == 5


def test_nodes_whose_agent_is_lost_are_replaced():
    assert sizes(plan_blocks(cluster(), [jobs(8, 24)], [busy("a", 4, 24, lost_nodes=1)], 10.0)) == [1]


def test_jobs_that_trickle_into_a_block_with_free_cores_ask_for_nothing():
    for running in range(5):
        block = busy("a", 1, running) if running else idle("a", 1)
        assert actions(plan_blocks(cluster(), [jobs(1, running)], [block], 3.0 * running)) == {}


def test_a_quick_stage_does_not_pace_a_slow_one():
    quick = jobs(0, 1, run_time=0.1, stage="first")
    assert sum(sizes(first_plan(quick, jobs(79, time=600)))) == 10
    assert sum(sizes(first_plan(quick, jobs(79, run_time=0.1)))) == 1


def test_a_manual_site_gets_no_blocks():
    assert actions(first_plan(jobs(100), lrm="manual")) == {}


@pytest.mark.parametrize(
    ("nodes", "settings", "expected"),
    [
        (100, {"max_blocks": 10, "spread": 0.8}, [4, 12, 20, 28, 36]),
        (100, {"max_blocks": 9, "spread": 0}, [20] * 5),
        (100, {"max_blocks": 1}, [100]),
        (3, {}, [1, 1, 1]),
        (100, {"max_blocks": 4, "spread": 0.5, "node_granularity": 8}, [24, 80]),
        (100, {"max_blocks": 4, "max_block_nodes": 25}, [25] * 4),
        (100, {"lrm": "local"}, [100]),
    ],
)
def test_split(nodes, settings, expected):
    assert sizes(first_plan(jobs(nodes * 8, time=300), **settings)) == expected


def test_the_widest_job_has_a_block_before_the_rest_are_divided():
    assert sizes(first_plan(jobs(1, nodes=6), jobs(800), max_nodes=8)) == [1, 1, 6]


def test_a_block_that_is_overtaken_is_split_again_once():
    site, demand = cluster(), [jobs(320, 8, time=1500)]
    blocks = [busy("small", 1, 8), queued("large", 40)]
    assert actions(plan_blocks(site, demand, blocks, 200.0)) == {}
    plan = plan_blocks(site, demand, blocks, 400.0)
    assert "split again" in str(plan.cancel["large"])
    assert sum(sizes(plan)) == 40
    assert max(sizes(plan)) < 10
    assert actions(plan_blocks(site, demand, carried_out(plan, blocks, 400.0), 1500.0)) == {}


def test_blocks_are_split_one_at_a_time_and_not_while_a_small_one_waits_too():
    site, blocks = cluster(max_nodes=12), [busy("small", 1, 8), queued("a", 5), queued("b", 6)]
    plan = plan_blocks(site, [jobs(800, 8, time=600)], blocks, 400.0)
    assert set(plan.cancel) == {"b"}
    assert actions(plan_blocks(site, [jobs(800, 8, time=600)], carried_out(plan, blocks, 400.0), 400.0)) == {}
    pieces = plan_blocks(site, [jobs(800, 8, time=600)], blocks[:2], 430.0)
    assert (sizes(pieces), pieces.cancel) == ([1] * 6, {})
    assert actions(plan_blocks(site, [jobs(800, 8, time=600)], carried_out(pieces, blocks[:2], 430.0), 1000.0)) == {}


def test_jobs_that_wait_on_others_lengthen_blocks_only_under_a_cap():
    demand = [jobs(8, waiting=800, time=60)]
    assert first_plan(*demand).submit[0].walltime == first_plan(jobs(8, time=60)).submit[0].walltime
    assert first_plan(*demand, max_nodes=1).submit[0].walltime == 3600


@pytest.mark.parametrize(("job_time", "length"), [(60, 568), (300, 2300)])
def test_length_is_overallocated_plus_reserve(job_time, length):
    site = cluster(max_block_time=86400.0)
    assert int(overallocated(site, job_time)) == length
    (block,) = plan_blocks(site, [jobs(1, time=job_time)], [], 0.0).submit
    assert block.walltime == length + 1 + site.reserve


def test_a_backlog_on_capped_nodes_lengthens_blocks_up_to_the_limit():
    (block,) = first_plan(jobs(800, time=60), max_nodes=1, max_block_time=86400.0).submit
    assert 6000 < block.walltime < 6000 * 1.5
    assert "backlog" in str(block.reason)
    (block,) = first_plan(jobs(800, time=60), max_nodes=1).submit
    assert block.walltime == 3600
    assert "max_block_time is 1h" in str(block.reason)


def test_a_replacement_comes_ahead_of_a_blocks_end():
    site, demand, blocks = cluster(max_jobs=8), [jobs(1000, 8, run_time=60)], [busy("a", 1, 8)]
    assert actions(plan_blocks(site, demand, blocks, 1800.0)) == {}
    assert sizes(plan_blocks(site, demand, blocks, site.usable_time(3600) - 20)) == [1]


@pytest.mark.parametrize("minutes", [60, 30])
def test_no_block_is_submitted_for_a_job_that_could_not_start_in_it(minutes):
    plan = first_plan(jobs(1, time=minutes * 60), max_block_time=1800.0)
    assert actions(plan) == {}
    assert "max_block_time is 30m" in words(plan)


def test_jobs_that_no_longer_fit_the_site_do_not_hold_up_the_others():
    site = cluster(max_nodes=4)
    plan = plan_blocks(site, [jobs(1, nodes=8), jobs(1, cores=16), jobs(8, 8)], [busy("a", 1, 8)], 10.0)
    assert (sizes(plan), plan.drain) == ([1], {})
    assert "cores_per_node is 8" in words(plan)


def test_a_job_too_long_for_what_is_left_of_a_block_gets_a_fresh_one():
    site, blocks = cluster(max_block_time=60.0), [idle("a", 1, since=39.0, walltime=60.0)]
    assert actions(plan_blocks(site, [jobs(1, time=4)], blocks, 40.0)) == {}
    plan = plan_blocks(site, [jobs(1, time=40), jobs(1, time=4)], blocks, 40.0)
    (fresh,) = plan.submit
    assert site.offered_time(fresh.walltime) >= 40
    assert not plan.release


def test_max_node_hours_shortens_blocks_and_then_stops_them():
    site, demand = cluster(max_node_hours=2.0), [jobs(8000, time=600)]
    plan = plan_blocks(site, demand, [], 0.0)
    assert 1.8 < sum(new.nodes * new.walltime for new in plan.submit) / 3600 <= 2
    assert all(site.offered_time(new.walltime) >= 600 for new in plan.submit)
    plan = plan_blocks(site, demand, [], 0.0, Conditions(spent_node_hours=1.9))
    assert actions(plan) == {}
    assert "max_node_hours is 2" in words(plan)


def test_jobs_that_may_not_start_twice_and_state_no_time_get_the_longest_block():
    site = cluster(max_block_time=43200.0)
    assert [new.walltime for new in plan_blocks(site, [jobs(1, once=True)], [], 0.0).submit] == [43200.0]
