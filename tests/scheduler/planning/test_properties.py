"""The planner's rules, over random sites, demand and blocks."""

import math
import os
from dataclasses import replace

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pilotq.config.jobs.fit import eligible, jobs_per_node, misfit, time_needed
from pilotq.config.site import Goal
from pilotq.model.shape import Shape
from pilotq.model.stage import Runs
from pilotq.scheduler.planning.demand.shares import share_demand
from pilotq.scheduler.planning.model import Allowance, Basis, BlockView, Conditions, Demand, SiteStatus
from pilotq.scheduler.planning.planner import plan_blocks
from pilotq.scheduler.planning.sizing.split import split
from pilotq.scheduler.planning.supply import size_of
from support.basics import examples
from support.planning import actions, asked_for, carried_out, cluster

NOW = 100_000.0
GIB = 1 << 30

# Hypothesis gives the seed and plain `random` draws from it, which makes ten times the cases in the same time.
seeded = settings(
    max_examples=examples(int(os.environ.get("PLANNER_EXAMPLES", 400))),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
randoms = st.randoms(use_true_random=True)


def random_site(rng, name="cluster"):
    granule = rng.choice([1, 1, 1, 2, 3, 4, 64])
    return cluster(
        name,
        lrm=rng.choice(["slurm"] * 5 + ["local"]),
        cores_per_node=rng.choice([1, 2, 8, 24]),
        memory_per_node=rng.choice([None, 16 * GIB]),
        gpus_per_node=rng.choice([0, 0, 4]),
        node_granularity=granule,
        max_nodes=granule + rng.choice([0, 1, 5, 16, 200, 5000]),
        max_block_nodes=rng.choice([None, None, granule, granule + rng.randint(1, 40)]),
        max_blocks=rng.choice([1, 2, 3, 10, 20]),
        spread=rng.choice([0, 0.5, 0.9, 1]),
        max_block_time=rng.choice([None, 60.0, 1800.0, 3600.0, 86400.0]),
        min_work=rng.choice([0.0, 60.0, 60.0]),
        max_jobs=rng.choice([None, None, 1, 7, 199]),
        max_node_hours=rng.choice([None, None, None, 0.5, 40.0]),
        shared_nodes=rng.choice([False, True]),
        goal=rng.choice([*Goal]),
    )


def random_row(rng, site, *, widths=(1, 1, 1, 1, 2, 3, 8)):
    while True:
        shape = Shape.of(
            cores=rng.choice([1, 1, 1, 2, 3, 5, 8]),
            memory=rng.choice([0, 0, 3 * GIB, 9 * GIB]),
            gpus=rng.choice([0, 0, 1, 3]),
            nodes=rng.choice(widths),
            time=rng.choice([0.0, 0.0, 5.0, 40.0, 300.0, 1500.0, 20000.0]),
            priority=rng.choice([0, 0, 0, 2]),
        )
        if misfit(shape, site) is None:
            pending = rng.choice([1, rng.randint(1, 30), rng.randint(1, 2000), 10**6])
            runs = runs_of(rng.choice([None, None, 0.01, 20.0, 900.0]), rng.choice([0, 1, 100]))
            return Demand(shape, pending, 0, runs, rng.choice([0, 0, 50]))


def runs_of(mean, ended=0):
    return Runs(mean, mean, ended=ended) if mean else Runs()


def random_demand(rng, site, **options):
    return [random_row(rng, site, **options) for _ in range(rng.randint(1, 4))]


def random_state(rng):
    """A site in the middle of its work: blocks of every state, with jobs running in those that have started."""
    site = random_site(rng)
    demand = [replace(row, pending=rng.choice([0, row.pending, row.pending])) for row in random_demand(rng, site)]
    blocks = []
    for number in range(rng.randint(0, min(site.max_blocks, 6))):
        granules = min(site.widest_block, site.max_nodes - sum(b.nodes for b in blocks)) // site.node_granularity
        if not granules:
            break
        nodes = rng.randint(1, min(granules, rng.choice([2, 50]))) * site.node_granularity
        walltime = min(rng.choice([600.0, 3600.0, 30000.0]), site.max_block_time or math.inf)
        state = rng.choice(["queued", "queued", "running", "running", "running", "draining", "ending"])
        block = BlockView(f"b{number}", nodes, walltime, state, NOW - rng.choice([0, 60, 900]))
        if state != "queued":
            started = NOW - rng.random() * walltime
            index = rng.randrange(len(demand))
            shape = demand[index].shape
            count = rng.randint(0, nodes // shape.nodes * jobs_per_node(shape, site))
            count = min(count, (site.max_jobs or math.inf) - sum(row.running for row in demand))
            demand[index] = replace(demand[index], running=demand[index].running + count)
            cores = count * (shape.nodes * site.cores_per_node if shape.whole_nodes else shape.cores)
            since = None if count else rng.uniform(started, NOW)
            block = replace(block, submitted=started - 60, started=started, busy_cores=cores, idle_since=since)
        blocks.append(replace(block, surplus_since=rng.choice([None, None, NOW - 100]), outdated=rng.random() < 0.05))
    return site, demand, blocks


def nodes_usable(site, row):
    return math.ceil(min(row.pending, site.max_jobs or math.inf) / jobs_per_node(row.shape, site)) * row.shape.nodes


def fits(site, block, shape):
    has_room = block.nodes >= shape.nodes and (not block.part or shape.resources.fits_in(block.part))
    return has_room and site.offered_time(block.walltime) >= time_needed(shape, site)


@seeded
@given(randoms)
def test_no_plan_goes_past_a_cap(rng):
    site, demand, blocks = random_state(rng)
    spent = rng.choice([0.0, 0.4, 30.0])
    plan = plan_blocks(
        site, demand, blocks, NOW, Conditions((), False, spent, rng.choice([Allowance.ALL, Allowance.PROBE]))
    )
    after = carried_out(plan, blocks, NOW)
    assert sum(size_of(site, block) for block in after) <= site.max_nodes + 1e-6
    assert len(after) <= site.max_blocks
    for new in plan.submit:
        assert 0 < new.nodes <= site.widest_block
        assert new.nodes % site.node_granularity == 0
        assert 0 < (new.walltime or math.inf) <= (site.max_block_time or math.inf)
    if plan.submit and site.max_node_hours is not None:
        assert (
            spent + sum(size_of(site, block) * block.walltime for block in after) / 3600 <= site.max_node_hours + 1e-9
        )


@seeded
@given(randoms)
def test_never_a_granule_more_than_one_node_jobs_can_use(rng):
    site = random_site(rng)
    demand = random_demand(rng, site, widths=[1])
    nodes = sum(size_of(site, block) for block in asked_for(site, demand))
    assert nodes < sum(nodes_usable(site, row) for row in demand) + site.node_granularity
    assert nodes < (site.max_jobs or math.inf) + site.node_granularity


@seeded
@given(randoms)
def test_no_block_could_spare_a_granule(rng):
    site = replace(random_site(rng), shared_nodes=False)
    row = random_row(rng, site, widths=[1, 2, 3, 8])
    sizes = [block.nodes for block in asked_for(site, [row])]

    def at_once(sizes):
        places = sum(size // row.shape.nodes * jobs_per_node(row.shape, site) for size in sizes)
        return min(places, row.pending, site.max_jobs or math.inf)

    for index, size in enumerate(sizes):
        assert at_once([*sizes[:index], size - site.node_granularity, *sizes[index + 1 :]]) < at_once(sizes)


@seeded
@given(randoms)
def test_long_jobs_get_all_the_nodes_that_they_can_use_and_the_caps_allow(rng):
    site = replace(random_site(rng), max_node_hours=None, shared_nodes=False, goal=Goal.FAST)
    row = replace(random_row(rng, site, widths=[1]), runs=runs_of(900.0), waiting=0)
    granule = site.node_granularity
    caps = min(site.max_nodes // granule * granule, site.max_blocks * site.widest_block)
    nodes = sum(block.nodes for block in asked_for(site, [row]))
    assert nodes == min(math.ceil(nodes_usable(site, row) / granule) * granule, caps)


@seeded
@given(randoms)
def test_every_placeable_job_has_a_block_that_fits_it(rng):
    site = replace(random_site(rng), max_node_hours=None)
    demand = random_demand(rng, site)
    blocks = asked_for(site, demand)
    assert [row.shape for row in demand if not any(fits(site, block, row.shape) for block in blocks)] == []


@seeded
@given(randoms)
def test_whatever_the_blocks_are_the_top_priority_comes_to_have_one_that_fits(rng):
    site, demand, blocks = random_state(rng)
    site = replace(site, max_node_hours=None)
    for step in range(8):
        blocks = carried_out(plan_blocks(site, demand, blocks, NOW + step), blocks, NOW + step)
        if step < 7:
            blocks = [block for block in blocks if block.state in ("queued", "running")]
    if sum(row.running for row in demand) < (site.max_jobs or math.inf):
        top = max((row.shape.priority for row in demand if row.pending), default=0)
        wanting = [row.shape for row in demand if row.pending and row.shape.priority == top]
        assert [shape for shape in wanting if not any(fits(site, block, shape) for block in blocks)] == []


@seeded
@given(randoms)
def test_planning_again_from_no_blocks_adds_at_most_one_trial_however_long_they_wait(rng):
    site = random_site(rng)
    demand = random_demand(rng, site)
    blocks = asked_for(site, demand)
    added = []
    for now in (0.0, 30.0, 60.0, 3600.0):
        plan = plan_blocks(site, demand, blocks, now)
        assert actions(plan).keys() <= {"submit"}
        added += [new.basis for new in plan.submit]
        blocks = carried_out(plan, blocks, now)
    assert added in ([], [Basis.TRIAL])


@seeded
@given(randoms)
def test_planning_again_with_nothing_changed_does_nothing(rng):
    site, demand, blocks = random_state(rng)
    after = carried_out(plan_blocks(site, demand, blocks, NOW), blocks, NOW)
    assert actions(plan_blocks(site, demand, after, NOW)) == {}


@seeded
@given(randoms)
def test_each_decision_has_a_reason_and_suits_its_block(rng):
    site, demand, blocks = random_state(rng)
    plan = plan_blocks(site, demand, blocks, NOW)
    state = {block.id: block.state for block in blocks}
    assert {state[name] for name in plan.cancel} <= {"queued"}
    assert {state[name] for name in plan.resume} <= {"draining"}
    assert {state[name] for name in [*plan.drain, *plan.release]} <= {"running"}
    assert not any(block.busy_cores for block in blocks if block.id in plan.release)
    ended = [*plan.cancel.values(), *plan.drain.values(), *plan.release.values()]
    assert plan.reasons
    assert all(map(str, [*plan.reasons, *ended, *plan.resume.values(), *(new.reason for new in plan.submit)]))


@seeded
@given(randoms)
def test_a_split_is_exact_and_within_its_bounds(rng):
    parts, most = rng.randint(1, 30), rng.randint(1, 300)
    total = rng.randint(parts, parts * most)
    sizes = split(total, parts, rng.choice([0, 1, rng.random()]), most)
    assert (sum(sizes), len(sizes)) == (total, parts)
    assert 1 <= min(sizes) <= max(sizes) <= most


@seeded
@given(randoms)
def test_a_job_counts_once_and_only_where_it_may_run(rng):
    sites = [random_site(rng, name) for name in "abc"[: rng.randint(1, 3)]]
    demand = [row for site in sites for row in random_demand(rng, site)]
    site_status = {
        site.name: SiteStatus(running_nodes=nodes, busy_cores=rng.randint(0, nodes * site.cores_per_node))
        for site in sites
        for nodes in [rng.randint(0, site.max_nodes)]
    }
    shares = share_demand(sites, site_status, demand, NOW)
    assert all(name in eligible(row.shape, sites) for name, rows in shares.items() for row in rows)
    for shape in {row.shape for row in demand if eligible(row.shape, sites)}:
        dispatched = sum(row.pending for rows in shares.values() for row in rows if row.shape == shape)
        assert dispatched == sum(row.pending for row in demand if row.shape == shape)
