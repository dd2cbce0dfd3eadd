"""Blocks on a real Grid Engine with one host."""

import time

import pytest

from pilotq.lrm.advice import advise
from pilotq.lrm.allocation.current import current_allocation
from pilotq.lrm.model import BlockRequest
from pilotq.remote.errors import SiteError, SubmitRefused
from support import clusters
from support.basics import wait_for

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with clusters.sge() as cluster, cluster.as_default():
        yield cluster


def test_a_block_gets_its_slots_and_a_signal_when_cancelled(bench):
    text = """a b'c"$HOME`id`\\"""
    settings = {"env": {"TEXT": f"{text}\n#$ -q nosuch"}, "workdir": str(bench.dir / text), "directives": ("-A acct",)}
    system = bench.system("sge", cores_per_node=3, max_block_nodes=2, parallel_environment="mpi", **settings)
    lrm_id = system.submit(BlockRequest("pq-a-name-that-qstat-would-cut", 2, 300))
    [agent] = bench.agents("pq-a-name-that-qstat-would-cut")
    assert (agent.env["TEXT"], agent.env["PWD"]) == (settings["env"]["TEXT"], settings["workdir"])
    assert agent.env["SGE_ACCOUNT"] == "acct"
    allocation = current_allocation(agent.env)
    assert (allocation.lrm, allocation.id, allocation.cores) == ("sge", lrm_id, 6)
    assert allocation.end_time() == pytest.approx(time.time() + 300, abs=30)
    assert bench.reaches(system, "pq-a-name-that-qstat-would-cut", "running").lrm_id == lrm_id
    system.cancel([lrm_id, "99999"])
    bench.reaches(system, "pq-a-name-that-qstat-would-cut", "ended")
    assert agent.signal() in ("USR2", "TERM")
    system.cancel([lrm_id])


def test_qrsh_starts_an_agent_on_each_further_host(bench):
    # The cell has one host, so the list of hosts gets another in front of it.
    setup = ('echo first | cat - "$PE_HOSTFILE" >"$TMPDIR/hosts"', 'export PE_HOSTFILE="$TMPDIR/hosts"')
    settings = {"setup": ("[[ $PE_HOSTFILE ]] && {", *setup, "} || true"), "workdir": str(bench.dir / "a 'b'")}
    system = bench.system("sge", max_block_nodes=2, parallel_environment="mpi", **settings)
    lrm_id = system.submit(BlockRequest("pq-qrsh", 2, 300))
    agents = bench.agents("pq-qrsh", 2)
    assert [current_allocation(agent.env).id for agent in agents] == [lrm_id] * 2
    system.cancel([lrm_id])
    assert {wait_for(agent.signal, timeout=20) for agent in agents} <= {"USR2", "TERM"}


def test_the_end_of_walltime_is_signalled(bench):
    system = bench.system("sge", workdir=str(bench.dir / "a 'b'"), setup=("echo from setup",))
    system.submit(BlockRequest("pq-short", 1, 3))
    [agent] = bench.agents("pq-short")
    assert wait_for(agent.signal, timeout=20) == "USR2"
    assert "from setup" in system.log_tail("pq-short")


@pytest.mark.parametrize(
    ("settings", "words", "cure"),
    [
        ({"queue": "no$such"}, 'unknown queue "no$such"', "set queue"),
        ({"project": "nosuch"}, "nosuch", "set project"),
        ({"parallel_environment": "smp", "cores_per_node": 999}, "no suitable queues", "cores_per_node (999)"),
        ({"parallel_environment": "nosuch"}, "nosuch", "set parallel_environment"),
        ({"exclusive": True}, "unknown resource", "exclusive"),
    ],
)
def test_a_refusal_has_its_words_and_a_cure(bench, settings, words, cure):
    system = bench.system("sge", **settings)
    with pytest.raises(SubmitRefused) as refusal:
        system.submit(BlockRequest("pq-refused", 1, 60))
    assert words in str(refusal.value)
    assert cure in advise(system.site, str(refusal.value))


@pytest.mark.parametrize(
    ("directive", "reason", "cure"), [("-h", "held (hqw)", "qrls"), ("-i /no/such", "error state (Eqw)", "qmod")]
)
def test_a_block_that_is_stuck_says_why(bench, directive, reason, cure):
    system, name = bench.system("sge", directives=(directive,)), f"pq-{cure}"
    lrm_id = system.submit(BlockRequest(name, 1, 60))
    assert bench.reaches(system, name, "stuck").reason == reason
    assert cure in advise(system.site, reason)
    assert directive == "-h" or "/no/such" in system.explain(lrm_id)
    system.cancel([lrm_id])


def test_discovery_finds_the_queue_and_an_environment_for_one_host(bench, monkeypatch):
    site, notices = bench.discovers("qconf", monkeypatch)
    assert (site.lrm, site.queue, site.parallel_environment, site.cores_per_node) == ("sge", "all.q", "smp", 32)
    assert "sinfo is installed, but its batch system was passed over: down" in notices


def test_an_outage_is_an_error_and_blocks_are_found_after_it(bench, cluster):
    # The block is held, because the execution host is slow to find the master again.
    system = bench.system("sge", directives=("-h",))
    lrm_id = system.submit(BlockRequest("pq-outage", 1, 300))
    wait_for(lambda: len(cluster.run(["qstat", "-s", "r"]).stdout) == 0, "the earlier blocks' end")
    cluster.outage()
    try:
        for call in (lambda: system.status({"pq-outage": lrm_id}), lambda: system.cancel([lrm_id])):
            with pytest.raises(SiteError, match="unable to send message"):
                call()
    finally:
        cluster.recover()
    assert system.status({"pq-outage": None})["pq-outage"].lrm_id == lrm_id
    system.cancel([lrm_id])
