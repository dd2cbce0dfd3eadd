"""Blocks, allocations and scripts on a real OpenPBS of four hosts."""

import re
import shlex
from collections import Counter

import pytest

from support import clusters
from support.basics import wait_for
from support.lab import PILOTQ
from support.systems import SCRIPTS, user_at

pytestmark = pytest.mark.cluster

URGENT = "qsub -f -q urgent -o /dev/null -j oe -l select=1:ncpus=8:host=$node -- /bin/sleep 20"
WAYS = {
    "delete": "qdel $id",
    "delete by force": "qdel -W force $id",
    "time limit": "qalter -l walltime=1 $id",
    **{name: f"qsig -s {name} $id" for name in ("TERM", "INT", "HUP", "USR1", "KILL")},
    "suspend and delete": "qsig -s suspend $id; qdel $id",
    "rerun": "qrerun -W force $id",
    "preempt": URGENT,
}


@pytest.fixture(scope="module")
def user():
    with clusters.pbs() as cluster, user_at(cluster) as stage:
        yield stage


@pytest.fixture
def pbs(user):
    yield user
    user.clear()
    wait_for(lambda: not user.lab.processes("sleep 1000"), "the work to end")


def hosts_held(pbs):
    return re.findall(r"(node\d)/", "".join(re.findall(r"exec_host = (.*)", pbs.shell("qstat -fw"))))


def test_a_batch_finishes_with_only_what_init_prints(pbs):
    wanted = {"queue": "workq", "cores_per_node": 8, "max_nodes": 4, "max_block_time": "24h"}
    assert wanted.items() <= pbs.init().items()
    assert pbs.init("debug")["max_blocks"] == pbs.init("pending")["max_blocks"] == 2
    for queue in ("short", "route"):
        assert {"max_block_nodes": 2, "max_block_time": "10m"}.items() <= pbs.init(queue).items()
    assert "a job ran on node" in pbs.lab.run("check").stdout
    done = pbs.lab.run("run --array 1-200 -- echo {index}")
    assert sorted(map(int, done.stdout.split())) == list(range(1, 201))


def test_three_active_all_twenty_run_at_once_on_three_nodes(pbs):
    lab = pbs.lab
    lab.configure(cluster=pbs.imported("three-active"))
    pbs.hold("twenty", 20)
    lab.wait_until("twenty", running=20)
    assert len(set(hosts_held(pbs))) == len({job["host"] for job in lab.jobs("twenty").values()}) == 3
    lab.open("twenty")
    lab.run("wait twenty")
    assert {job["attempts"] for job in lab.jobs("twenty").values()} == {1}


def test_a_dead_agent_takes_no_other(pbs):
    lab = pbs.lab
    pbs.init(cores_per_node=2, node_granularity=3, max_nodes=3, lease="10s", setup=["export A=b"])
    lab.run("submit --batch b --array 1-6 -- sh -c", f"[ $A = b ] && {lab.until('killed')}")
    lab.wait_until("b", running=6)
    lab.agents()[0].kill()
    lab.open("killed")
    lab.run("wait b")
    assert Counter(job["attempts"] for job in lab.jobs("b").values()) == {1: 4, 2: 2}


def fill_a_block_of_four(pbs, **settings):
    """Each host's job ends when the gate of its name opens."""
    for gate in pbs.lab.dir.glob("gate-*"):
        gate.unlink()
    # Without min_work, the block's width would follow the run times that earlier tests have left.
    pbs.init(max_blocks=1, min_work="1s", **settings)
    script = "until [ -e gate-$(hostname) ]; do sleep 0.2; done"
    pbs.lab.run("submit --batch b --array 1-4 --cores 8 --time 50m -- sh -c", script)
    pbs.lab.wait_until("b", running=4)


def test_a_block_gives_back_one_host_after_another_also_one_of_several_vnodes(pbs):
    lab = pbs.lab
    fill_a_block_of_four(pbs)
    held = hosts_held(pbs)
    for host in ("node2", "node4", "node3"):
        lab.open(f"gate-{host}")
        held.remove(host)
        wait_for(lambda: hosts_held(pbs) == held, f"{host} to go", 90, 0.3)
    assert "jobs =" not in pbs.shell("pbsnodes node4")
    lab.open("gate-node1")
    lab.run("wait b")
    assert {job["attempts"] for job in lab.jobs("b").values()} == {1}


def test_a_job_of_several_nodes_does_not_run_in_a_block_that_has_shrunk(pbs):
    lab = pbs.lab
    fill_a_block_of_four(pbs, idle_timeout="20s")
    lab.open("gate-node2")
    wait_for(lambda: hosts_held(pbs) == ["node1", "node3", "node4"], "node2 to go", 90, 0.3)
    (shrunk,) = pbs.blocks("running")
    lab.run("submit --batch wide --nodes 2 --cores 1 --time 1m -- pbsdsh -u hostname")
    for host in ("node3", "node4", "node1"):
        lab.open(f"gate-{host}")
    lab.run("wait wide")
    assert lab.jobs("wide")["1"]["block"] != shrunk["id"]
    assert len(set(lab.run("logs wide").stdout.split())) == 2


def test_a_jobs_pbsdsh_has_only_its_share(pbs):
    lab = pbs.lab
    pbs.init(cores_per_node=2, node_granularity=4)
    line = "pbsdsh -- sh -c 'echo $(hostname) $MINE' > {0}; " + lab.until("shares")
    wide = [
        {"name": name, "nodes": 2, "cores": 2, "command": line.format(name), "env": {"MINE": name}} for name in "ab"
    ]
    lab.run("submit --batch b", lab.jsonl([*wide, {"name": "c", "after": ["a"], "command": "pbsdsh hostname > c"}]))
    wait_for(lambda: len(lab.lines("a")) == len(lab.lines("b")) == 4, "both to run at once", 90)
    lab.open("shares")
    lab.run("wait b")
    assert len({*lab.lines("a"), *lab.lines("b")}) == len({line[:5] for line in lab.lines("a") + lab.lines("b")}) == 4
    assert {line[5:] for line in lab.lines("a")} == {" a"} and lab.lines("c") == [lab.jobs("b")["c"]["host"]]


@pytest.mark.parametrize("way", WAYS)
def test_no_job_that_the_end_of_its_block_touched_is_done_or_failed(pbs, way):
    pbs.init(cores_per_node=2, node_granularity=2, max_nodes=2, lease="10s", without=["memory_per_node"])
    jobs = [{"command": script.format(work="./work")} for script in (*SCRIPTS, "pbsdsh $PWD/work; echo two")]
    pbs.end_a_block("b", WAYS[way], jobs, 4)


def test_a_block_that_cannot_act_on_term_still_leaves_the_queue(pbs):
    pbs.init(cores_per_node=1, max_nodes=1, lease="10s")
    block = pbs.end_a_block("b", "qsig -s suspend $id", [{"command": "./work"}], 1)
    pbs.lab.run("cancel b")
    wait_for(lambda: block["lrm_id"] not in pbs.queue(), "PBS to kill the block", 120, 0.5)


@pytest.mark.parametrize("way", ["until pbs_release_nodes -j $id -a; do sleep 0.3; done", "qdel $id"])
def test_a_job_of_two_nodes_is_requeued_when_it_loses_the_other(pbs, way):
    pbs.init(cores_per_node=1, node_granularity=2, max_nodes=2, lease="10s")
    # pbs_mom crashes if the host that waits for one of its tasks is released.
    line = "if [ $(hostname) = node1 ]; then pbsdsh $PWD/work; else ./work & ./work; fi; echo two"
    pbs.end_a_block("b", way, [{"command": line, "nodes": 2}], 2)


@pytest.mark.parametrize(("queue", "nodes", "widest"), [("short", 4, 2), ("route", 4, 2), ("workq", 9, 4)])
def test_blocks_are_brought_within_the_limits(pbs, queue, nodes, widest):
    pbs.init(queue, without=["max_block_nodes"], max_nodes=nodes, max_blocks=1, max_block_time="2h")
    assert f"allows {widest}; set max_block_nodes" in pbs.lab.run("check").stdout
    pbs.fill(widest)


@pytest.mark.parametrize("queue", ["debug", "pending"])
def test_a_queue_of_two_jobs_reaches_all_its_nodes(pbs, queue):
    pbs.init(queue, without=["max_blocks"])
    pbs.lab.run("submit --batch b --array 1-2000 --time 2m -- sleep 2")
    wait_for(lambda: len(set(hosts_held(pbs))) == 4, "all four nodes", 90, 0.5)
    assert pbs.site().get("health", "ok") == "ok"


def test_why_has_the_words_of_pbs(pbs):
    pbs.init(cores_per_node=99)
    pbs.lab.run("submit --batch b --cores 99 -- true")
    assert "cores_per_node" in pbs.why("b", "Can Never Run: Insufficient amount of resource: ncpus")


def test_here_fills_the_allocation(pbs):
    lab = pbs.lab
    job = "hostname >> ran; until [ $(wc -l < ran) -ge 6 ]; do sleep 0.2; done"
    run = shlex.join([*PILOTQ, "run", "--here", "--batch", "b", "--array", "1-6", "--", "sh", "-c", job])
    lab.write("job.sh", f"#!/bin/sh -e\ncd $PBS_O_WORKDIR\n{run} > out 2>&1\n")
    qsub = shlex.split("qsub -f -V -W block=true -l select=2:ncpus=3,place=scatter,walltime=600 job.sh")
    pbs.as_user(*qsub)
    assert list(Counter(lab.lines("ran")).values()) == [3, 3]


REPORT = """
echo "name=$PBS_JOBNAME index=$PBS_ARRAY_INDEX folder=$PWD from=$PBS_O_WORKDIR kind=$PBS_ENVIRONMENT A=$A B=${A:+$B}"
echo "cores=$NCPUS threads=$OMP_NUM_THREADS ranks=$(uniq -c < $PBS_NODEFILE | awk '{print $1}' | xargs)"
echo "tmp=$(test -d $TMPDIR -a $TMPDIR != /tmp && echo own) shell=${BASH_VERSION:+bash}"
pbsdsh -- /bin/sh -c "pwd >> $PBS_O_WORKDIR/tasks$PBS_ARRAY_INDEX"
echo problem >&2
"""
HEADERS = [
    "",
    "-N mine -j oe -l select=1:ncpus=4",
    "-l select=2:ncpus=4 -l place=scatter",
    "-l select=2:ncpus=4:mpiprocs=2 -l place=scatter -j eo",
    "-l select=2:ncpus=4:mpiprocs=4:ompthreads=1 -l place=scatter -o out.txt -e err.txt",
    "-l select=1:ncpus=4:mpiprocs=3",
    "-l select=1:ncpus=6:mpiprocs=2:ompthreads=2 -v A=1,B",
    "-l ncpus=3,mem=100mb,walltime=00:05:00 -S /bin/sh",
    "-J 1-5:2 -N many",
    "-J 0-1 -o out.^array_index^ -j oe",
]


def test_scripts_see_and_leave_what_they_do_under_qsub(pbs):
    lab = pbs.lab
    pbs.init(node_granularity=2, idle_timeout="2m")
    env = lab.env | {"B": "from the shell"}

    def outcome(number, kind):
        folder = lab.dir / f"{kind}{number}"
        files = {re.sub(r"^\d+(.*?)\.(ctl|pilotq)", r"ID\1", path.name): path.read_text() for path in folder.iterdir()}
        return {name: text.replace(str(folder), "HERE") for name, text in files.items()}

    for number, header in enumerate(HEADERS):
        for kind in ("real", "ours"):
            lab.write(f"{kind}{number}/job.sh", f"#!/bin/bash\n#PBS -o ./ -e ./\n#PBS {header or '-m n'}{REPORT}")
        pbs.as_user("qsub", "-f", "job.sh", cwd=lab.dir / f"real{number}", env=env)
    wait_for(lambda: not pbs.queue(), "the real jobs to end", 120, 0.5)
    for number in range(len(HEADERS)):
        lab.run(f"submit --batch s{number} job.sh", cwd=lab.dir / f"ours{number}", env=env)
    for number in range(len(HEADERS)):
        lab.run(f"wait s{number}")
    differing = {
        header: sorted(outcome(number, "real").items() ^ outcome(number, "ours").items())
        for number, header in enumerate(HEADERS)
    }
    assert not any(differing.values()), "\n".join(f"{header}: {files}" for header, files in differing.items() if files)
