"""A site whose blocks fail to start."""

from itertools import pairwise

import pytest

from pilotq.scheduler.planning.breaker import Breaker
from pilotq.scheduler.planning.model import Allowance, Conditions
from pilotq.scheduler.planning.planner import plan_blocks
from support.planning import actions, cluster, jobs, queued, sizes, words


@pytest.mark.slow
def test_a_day_of_refusals_backs_off_to_one_small_block_and_then_recovers():
    site, demand, breaker, rounds = cluster(), [jobs(600, time=300)], Breaker(), {}
    for now in range(0, 86_400, 30):
        plan = plan_blocks(site, demand, [], now, Conditions(allowance=breaker.allowance(now)))
        for new in plan.submit:
            rounds.setdefault(now, []).append(new.nodes)
            breaker = breaker.failed(now, "qsub: account has expired", site)
    pauses = [later - earlier for earlier, later in pairwise(rounds)]
    assert pauses == sorted(pauses)
    assert (pauses[0], pauses[-1]) == (60, 3000)
    assert 24 < len(rounds) < 40
    assert list(rounds.values())[1:] == [[1]] * len(pauses)
    assert breaker.error == "qsub: account has expired"
    assert "blocks have failed to start" in words(plan)

    healed = plan_blocks(site, demand, [], 86_400, Conditions(allowance=breaker.succeeded().allowance(86_400)))
    assert sum(sizes(healed)) == 75


def test_blocks_of_one_round_count_as_one_failure():
    site = cluster()
    breaker = Breaker().failed(0, "first", site).failed(site.poll_interval, "second", site)
    assert (breaker.failures, breaker.retry_at, breaker.error) == (1, 60, "second")


def test_a_probe_is_one_granule_and_only_one_waits():
    site = cluster(node_granularity=4)
    assert sizes(plan_blocks(site, [jobs(600, time=300)], [], 0.0, Conditions(allowance=Allowance.PROBE))) == [4]
    assert (
        actions(
            plan_blocks(site, [jobs(600, time=300)], [queued("probe", 4)], 30.0, Conditions(allowance=Allowance.PROBE))
        )
        == {}
    )


def test_a_broken_site_still_cancels_what_it_does_not_need():
    assert set(plan_blocks(cluster(), [], [queued("a", 1)], 0.0, Conditions(allowance=Allowance.NONE)).cancel) == {"a"}
