"""Agents that fall silent and return, and jobs that kill their agent."""

import psutil

from support.basics import wait_for
from support.faults.catalogue import frozen


def start_agent(lab):
    return psutil.Process(lab.start("agent --site mine --cores 2").pid)


def has_lease(lab, agent):
    return str(agent.pid) in [record["pid"] for record in lab.reader.agents().values()]


def test_a_thawed_agent_keeps_what_nobody_took_and_drops_the_rest(lab):
    lab.configure(mine={"lrm": "manual", "lease": "3s"})
    first = {"ends": f"{lab.until('first')}; echo >> stale; exit 3", "stays": "sleep 1000"}
    script = "echo >> started; echo run $PILOTQ_ATTEMPT; if [ $PILOTQ_ATTEMPT = 1 ]; then {}; fi; " + lab.until()
    lab.run("submit --batch b", lab.jsonl({"name": name, "command": script.format(run)} for name, run in first.items()))
    old = start_agent(lab)
    wait_for(lambda: len(lab.lines("started")) == 2)

    def tallies():
        return [(job["state"], job["attempts"], job["requeues"]) for job in lab.jobs("b").values()]

    with frozen(old):
        wait_for(lambda: not has_lease(lab, old), "its lease to lapse")
        assert [requeues for *_, requeues in tallies()] == [1, 1]
    wait_for(lambda: tallies() == [("running", 1, 0)] * 2, "the agent to have its jobs back")

    with frozen(old):
        start_agent(lab)
        wait_for(lambda: len(lab.lines("started")) == 4, "another agent to start the jobs")
        lab.open("first")
        wait_for(lambda: lab.lines("stale"), "a first run to end")
    wait_for(lambda: has_lease(lab, old), "the agent to return")
    wait_for(lambda: not lab.job_processes(attempt=1), "its runs to be gone")
    assert tallies() == [("running", 2, 1)] * 2
    lab.open()
    lab.run("wait b")
    assert tallies() == [("done", 2, 1)] * 2
    assert lab.run("logs b/ends").stdout == "run 2\n"


def test_a_job_that_kills_its_agents_is_set_apart_and_fails_alone(lab):
    lab.local(cores=2, poll_interval="0.2s")
    together = "[ $PILOTQ_ATTEMPT -gt 3 ] ||"
    jobs = {
        "poison": f"{together} until [ -e met$PILOTQ_ATTEMPT ]; do sleep 0.05; done; kill -KILL $PPID; sleep 1000",
        "neighbour": f"touch met$PILOTQ_ATTEMPT; {together} sleep 1000",
    }
    lab.run(
        "run --batch b", lab.jsonl({"name": n, "command": ["sh", "-c", line]} for n, line in jobs.items()), status=1
    )
    poison, neighbour = lab.jobs("b").values()
    assert (poison["state"], poison["attempts"]) == ("failed", 6)
    assert "the last three with the node to itself" in lab.run("why b/poison").stdout
    assert (neighbour["state"], neighbour["attempts"]) == ("done", 4)
    wait_for(lambda: not lab.processes("sleep 1000"), "the watchdogs to kill the jobs")


QUOTA_AT_SYNC = """import os
def fdatasync(descriptor, real=os.fdatasync):
    if os.path.exists(full := os.path.join(os.path.dirname(__file__), "full")):
        os.remove(full)
        raise OSError(122, os.strerror(122))
    real(descriptor)
os.fdatasync = fdatasync
"""


def test_a_quota_that_shows_only_at_sync_requeues_the_job_without_blame(lab):
    """As on NFS, which can't be had here, so the one call is made to fail."""
    lab.write("nfs/sitecustomize.py", QUOTA_AT_SYNC)
    lab.local(poll_interval="0.2s", env={"PYTHONPATH": str(lab.write("nfs/full", "").parent)})
    assert lab.run("run --batch b -- sh -c", "echo run $PILOTQ_ATTEMPT").stdout == "run 2\n"
    assert [run.outcome for run in lab.reader.job("b/1").earlier_runs] == ["preempted"]
    assert "Disk quota exceeded" in lab.reader.blocks()[0].fields["farewell"]
