"""Jobs that several sites could run."""

from pilotq.scheduler.planning.demand.shares import share_demand
from pilotq.scheduler.planning.model import SiteStatus
from support.planning import cluster, jobs

SITES = [cluster("a", max_nodes=10), cluster("b", max_nodes=30)]


def dispatched(*demand, sites=SITES, now=0.0, **site_status):
    shares = share_demand(sites, site_status, demand, now)
    return {name: sum(row.pending for row in rows) for name, rows in shares.items()}


def test_jobs_are_shared_by_capacity():
    assert dispatched(jobs(80)) == {"a": 20, "b": 60}
    assert dispatched(jobs(8000)) == {"a": 2000, "b": 6000}


def test_free_cores_come_first_and_then_queued_blocks():
    site_status = {"a": SiteStatus(running_nodes=2, busy_cores=6), "b": SiteStatus(queued_nodes=5, queued_since=0)}
    assert dispatched(jobs(10), **site_status) == {"a": 10, "b": 0}
    assert dispatched(jobs(30), **site_status) == {"a": 10, "b": 20}


def test_jobs_with_one_site_take_its_room_first():
    assert dispatched(jobs(80, sites=("a",)), jobs(100)) == {"a": 80, "b": 100}


def test_a_broken_site_gets_jobs_only_when_the_others_are_full():
    broken = SiteStatus(broken=True)
    assert dispatched(jobs(80), b=broken) == {"a": 80, "b": 0}
    assert dispatched(jobs(800), b=broken) == {"a": 800, "b": 1}
    assert dispatched(jobs(80, sites=("b",)), b=broken) == {"a": 0, "b": 80}


def test_jobs_count_elsewhere_too_once_no_block_has_started_for_long():
    waiting = SiteStatus(queued_nodes=10, queued_since=0)
    assert dispatched(jobs(80), a=waiting, now=299) == {"a": 80, "b": 0}
    assert dispatched(jobs(80), a=waiting, now=300) == {"a": 80, "b": 80}
    assert dispatched(jobs(80), a=waiting, b=SiteStatus(running_nodes=10), now=400) == {"a": 0, "b": 80}


def test_a_job_that_has_one_site_is_never_replicated():
    assert dispatched(jobs(80, sites=("a",)), a=SiteStatus(queued_nodes=10, queued_since=0), now=900) == {
        "a": 80,
        "b": 0,
    }


def test_a_site_that_has_spent_its_hours_gets_none():
    sites = [cluster("a", max_node_hours=1.0), cluster("b")]
    assert dispatched(jobs(80), sites=sites, a=SiteStatus(spent_node_hours=1.0)) == {"a": 0, "b": 80}


def test_a_manual_site_gets_what_its_agents_have_room_for():
    sites = [cluster("a", lrm="manual", cores_per_node=4096), cluster("b")]
    site_status = SiteStatus(running_nodes=1, running_cores=16, busy_cores=4)
    assert dispatched(jobs(80), sites=sites, a=site_status) == {"a": 12, "b": 68}


def test_each_batch_keeps_its_own_run_time():
    shares = share_demand(SITES, {}, [jobs(30, run_time=1.0), jobs(50, run_time=900.0)], 0.0)
    rows = [row for rows in shares.values() for row in rows]
    assert [sum(row.pending for row in rows if row.runs.mean == seconds) for seconds in (1.0, 900.0)] == [30, 50]
