"""When blocks are cancelled, drained, resumed and released."""

from pilotq.scheduler.planning.planner import plan_blocks
from support.planning import actions, busy, carried_out, cluster, idle, jobs, queued, sizes


def plan_after(site, demand, blocks, seconds, now=10.0):
    """The plan once the demand has stood for so long. The first plan must have waited."""
    first = plan_blocks(site, demand, blocks, now)
    assert actions(first) == {}
    return plan_blocks(site, demand, carried_out(first, blocks, now), now + seconds)


def test_queued_blocks_are_cancelled_at_once_when_no_job_is_left():
    plan = plan_blocks(cluster(), [], [queued("a", 1), queued("b", 2), queued("c", 3)], 1.0)
    assert set(plan.cancel) == {"a", "b", "c"}


def test_surplus_queued_blocks_are_cancelled_largest_first():
    plan = plan_after(cluster(), [jobs(40, time=600)], [queued("a", 2), queued("b", 3), queued("c", 5)], 30)
    assert actions(plan).keys() == {"cancel"}
    assert set(plan.cancel) == {"c"}


def test_a_queued_block_far_wider_than_the_jobs_that_are_left_is_traded_for_a_small_one():
    plan = plan_after(cluster(), [jobs(10)], [queued("a", 50)], 30)
    assert ({name: str(why) for name, why in plan.cancel.items()}, sum(sizes(plan))) == (
        {"a": "the jobs that are left can use only 2 of its 50 nodes"},
        2,
    )
    assert actions(plan_after(cluster(), [jobs(200)], [queued("a", 50)], 30)) == {}


def test_demand_that_dips_for_a_moment_cancels_nothing():
    site, blocks = cluster(), [queued("a", 5), queued("b", 5)]
    for now in range(0, 600, 5):
        plan = plan_blocks(site, [jobs(80 if now % 10 else 8, time=600)], blocks, now)
        assert actions(plan) == {}
        blocks = carried_out(plan, blocks, now)


def test_a_queued_block_does_not_displace_a_running_one():
    plan = plan_after(cluster(), [jobs(0, 16)], [busy("a", 1, 8), busy("b", 1, 8), queued("c", 2)], 30)
    assert (set(plan.cancel), plan.drain) == ({"c"}, {})


def test_a_draining_block_resumes_before_a_new_one_is_asked_for():
    plan = plan_blocks(cluster(), [jobs(14, 2)], [busy("a", 1, 1), busy("b", 1, 1, state="draining")], 10.0)
    assert actions(plan).keys() == {"resume"}


def test_idle_blocks_end_after_the_idle_time_and_the_busy_one_is_left_alone():
    site, demand = cluster(cores_per_node=1, idle_timeout=120.0), [jobs(0, 1)]
    blocks = [idle("a", 1), idle("b", 1), idle("c", 1), busy("d", 1, 1)]
    plan = plan_after(site, demand, blocks, site.idle_timeout, now=1.0)
    assert actions(plan).keys() == {"release"}
    assert set(plan.release) == {"a", "b", "c"}


def test_the_last_block_waits_out_the_idle_time():
    site = cluster(idle_timeout=120.0)
    assert actions(plan_after(site, [], [idle("a", 1)], site.idle_timeout - 2, now=1.0)) == {}
    assert "idle_timeout is 2m" in str(plan_blocks(site, [], [idle("a", 1)], site.idle_timeout).release["a"])


def test_an_idle_block_stays_while_a_job_that_only_it_could_run_is_queued():
    blocks = [idle("wide", 4), idle("narrow", 1)]
    assert set(plan_blocks(cluster(), [jobs(1, nodes=4, time=60)], blocks, 1000.0).release) == {"narrow"}


def test_jobs_that_wait_on_others_keep_blocks_only_if_they_should_be_ready_soon():
    site, blocks = cluster(idle_timeout=120.0), [busy("a", 1, 1), idle("b", 4)]
    soon = plan_blocks(site, [jobs(0, 1, waiting=100, time=200)], blocks, 150.0)
    assert actions(soon) == {}
    late = plan_blocks(site, [jobs(0, 1, waiting=100, time=3000)], blocks, 150.0)
    assert set(late.release) == {"b"}
    overdue = plan_blocks(site, [jobs(0, 1, waiting=100, time=200)], blocks, 400.0)
    assert set(overdue.release) == {"b"}


def test_small_blocks_make_room_for_a_wide_job_and_nothing_takes_the_room():
    site, demand = cluster(max_nodes=4), [jobs(1, nodes=4), jobs(100, 16)]
    blocks = [busy("a", 2, 16), queued("b", 1)]
    plan = plan_blocks(site, demand, blocks, 10.0)
    assert (set(plan.drain), set(plan.cancel), plan.submit) == ({"a"}, {"b"}, [])
    assert sizes(plan_blocks(site, [jobs(1, nodes=4), jobs(100)], [], 700.0)) == [4]


def test_a_small_block_is_traded_when_max_blocks_keeps_out_a_much_larger_one():
    plan = plan_blocks(cluster(max_blocks=1), [jobs(800)], [queued("a", 1)], 10.0)
    assert "max_blocks is 1" in str(plan.cancel["a"])


def test_blocks_from_older_settings_go_without_costing_a_job():
    blocks = [queued("a", 1, outdated=True), busy("b", 1, 8, outdated=True), idle("c", 1, outdated=True)]
    plan = plan_blocks(cluster(), [jobs(8, 8)], blocks, 10.0)
    assert (set(plan.cancel), set(plan.drain), set(plan.release), sizes(plan)) == ({"a"}, {"b"}, {"c"}, [1])
