"""Blocks and allocations on a real Flux of four hosts."""

import contextlib
import os
import shlex
import shutil
import signal
from collections import Counter

import psutil
import pytest

from support import clusters
from support.basics import wait_for
from support.lab import PILOTQ
from support.systems import SCRIPTS, user_at

pytestmark = pytest.mark.cluster

WAYS = {
    "cancel": "flux cancel $id",
    "time limit": "flux update $id duration=$(($(flux jobs -no '{runtime:.0f}' $id) + 4))s",
    **{name: f"flux job kill --signal={name} $id" for name in ("TERM", "INT", "HUP", "KILL")},
    "shut down": "flux shutdown $(flux uri --local $id)",
}


@pytest.fixture(scope="module")
def user():
    with clusters.flux() as cluster, user_at(cluster) as stage:
        yield stage


@pytest.fixture
def flux(user):
    yield user
    user.clear()
    wait_for(lambda: not user.lab.processes("sleep 1000"), "the work to end")


def test_a_batch_finishes_with_only_what_init_prints(flux):
    assert {"queue": "batch", "max_nodes": 4, "max_block_time": "24h"}.items() <= flux.init().items()
    assert {"max_block_nodes": 2, "max_block_time": "10m"}.items() <= flux.init("short").items()
    assert "a job ran on node" in flux.lab.run("check").stdout
    done = flux.lab.run("run --array 1-200 -- echo {index}")
    assert sorted(map(int, done.stdout.split())) == list(range(1, 201))


def test_each_node_has_an_agent_with_its_own_gpus_and_a_dead_one_takes_no_other(flux):
    lab = flux.lab
    flux.init(cores_per_node=2, gpus_per_node=2, node_granularity=2, max_nodes=2, lease="10s", setup=["export A=b"])
    where = "echo $(hostname) $A $CUDA_VISIBLE_DEVICES $(flux run -n1 -g1 printenv CUDA_VISIBLE_DEVICES) >> gpus"
    lab.run("submit --batch b --gpus 1 --array 1-4 -- sh -c", f"{where}; {lab.until('gpus-seen')}")
    wait_for(lambda: len(lab.lines("gpus")) == 4, "all to run at once", 90)
    assert sorted(lab.lines("gpus")) == ["node1 b 0 0", "node1 b 1 1", "node2 b 2 2", "node2 b 3 3"]
    lab.agents()[0].kill()
    lab.open("gpus-seen")
    lab.run("wait b")
    assert Counter(job["attempts"] for job in lab.jobs("b").values()) == {1: 2, 2: 2}


def test_a_jobs_flux_has_only_its_share_and_ends_with_it(flux):
    lab = flux.lab
    flux.init(cores_per_node=2, node_granularity=4)
    line = "flux run -N2 -n4 hostname > {0}; flux submit sleep 1000; " + lab.until("shares")
    wide = [{"name": name, "nodes": 2, "cores": 2, "command": line.format(name)} for name in "ab"]
    count = "flux resource list -s up -no '{nnodes} {ncores}' > c; flux run hostname >> c; flux submit sleep 1000"
    narrow = [{"name": "c", "after": ["a"], "command": count}, {"name": "d", "command": "! flux run -n2 true"}]
    lab.run("submit --batch b", lab.jsonl([*wide, narrow[0], narrow[1] | {"after": ["a"]}]))
    wait_for(lambda: len(lab.lines("a")) == len(lab.lines("b")) == 4, "both to run at once", 120)
    lab.open("shares")
    lab.run("wait b")
    first, second = set(lab.lines("a")), set(lab.lines("b"))
    assert len(first) == len(second) == 2 and not first & second
    assert lab.lines("c") == ["1 1", lab.jobs("b")["c"]["host"]]
    assert not lab.processes("sleep 1000")


@pytest.mark.skipif(not shutil.which("mpicc"), reason="no MPI is installed")
def test_mpiexec_starts_a_jobs_ranks_on_its_hosts(flux):
    lab = flux.lab
    flux.init(cores_per_node=2, node_granularity=3, max_nodes=3)
    lab.write(
        "sum.c",
        "#include <mpi.h>\n#include <stdio.h>\nint main() { int one = 1, all, n; char host[999]; MPI_Init(0, 0);"
        "MPI_Allreduce(&one, &all, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); MPI_Get_processor_name(host, &n);"
        'printf("%s %d\\n", host, all); return MPI_Finalize(); }',
    )
    flux.shell(f"cd {lab.dir}; mpicc sum.c -o sum")
    ranks = Counter(lab.run("run --nodes 2 --cores 2 -- mpiexec -n 4 ./sum").stdout.splitlines())
    assert list(ranks.values()) == [2, 2] and {line.split()[1] for line in ranks} == {"4"}


@pytest.mark.parametrize("way", WAYS)
def test_no_job_that_the_end_of_its_block_touched_is_done_or_failed(flux, way):
    flux.init(cores_per_node=2, node_granularity=2, max_nodes=2, lease="10s")
    jobs = [{"command": script.format(work="./work")} for script in (*SCRIPTS, "flux run {work}; echo two")]
    flux.end_a_block("b", WAYS[way], jobs, 4)


def test_a_job_of_two_nodes_is_requeued_when_it_loses_the_other(flux):
    flux.init(cores_per_node=2, node_granularity=2, max_nodes=2, lease="10s")

    lost = []

    def lose():
        other = ({*flux.lab.lines("began")} - {flux.lab.jobs("b")["1"]["host"]}).pop()
        host = flux.shell(f"{flux.cluster.dir}/on {other} readlink /proc/self/ns/uts").strip()
        # A host is lost at one stroke, so none of its processes may see another die.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in flux.lab.processes():
                with contextlib.suppress(OSError, psutil.Error):
                    if os.readlink(f"/proc/{process.pid}/ns/uts") == host:
                        process.send_signal(number)
        lost.append(other)

    flux.end_a_block("b", lose, [{"command": "flux run -N2 ./work; echo two", "nodes": 2, "cores": 2}], 2)
    if lost == ["node1"]:  # Without systemd, Flux leaves the tasks of an instance that has lost its first broker.
        for process in flux.lab.job_processes(1):
            with contextlib.suppress(psutil.Error):
                process.kill()


@pytest.mark.parametrize("host", ["node1", "node2"])
def test_a_job_of_two_nodes_is_requeued_when_the_broker_of_either_dies(flux, host):
    flux.init(cores_per_node=2, node_granularity=2, max_nodes=2, lease="10s")
    lab = flux.lab

    def kill_broker():
        names = flux.shell(f"{flux.cluster.dir}/on {host} readlink /proc/self/ns/uts").strip()
        brokers = [one for one in lab.processes("broker") if os.readlink(f"/proc/{one.pid}/ns/uts") == names]
        min(brokers, key=psutil.Process.create_time).kill()  # The later one is a job's own.

    flux.end_a_block("b", kill_broker, [{"command": "flux run -N2 ./work; echo two", "nodes": 2, "cores": 2}], 2)


@pytest.mark.parametrize(("queue", "nodes", "widest"), [("short", 4, 2), ("batch", 9, 4)])
def test_blocks_are_brought_within_the_limits(flux, queue, nodes, widest):
    flux.init(queue, without=["max_block_nodes"], max_nodes=nodes, max_blocks=1, max_block_time="2h")
    assert f"allows {widest}; set max_block_nodes" in flux.lab.run("check").stdout
    flux.fill(widest)


def test_why_tells_of_a_stopped_queue_and_a_held_block(flux):
    flux.init()
    flux.shell("flux queue stop --message=repairs batch")
    try:
        flux.lab.run("submit --batch b -- true")
        assert "the queue is closed" in flux.why("b", "Scheduling is stopped: repairs")
        flux.init(directives=["--urgency=hold"])
        flux.lab.run("up")
        flux.why("b", "take --urgency out of directives")
    finally:
        flux.shell("flux queue start batch")


def test_here_fills_the_allocation_and_then_frees_it(flux):
    lab = flux.lab
    job = "flux run hostname >> ran; until [ $(wc -l < ran) -ge 4 ]; do sleep 0.2; done"
    run = shlex.join([*PILOTQ, "run", "--here", "--batch", "b", "--array", "1-4", "--", "sh", "-c", job])
    alloc = ["flux", "alloc", "-N2", "-n2", "-c2", "-t10m", "sh", "-ec", f"{run}; flux run -N2 -n4 hostname > after"]
    flux.as_user(*alloc)
    assert sorted(lab.lines("ran")) == sorted(lab.lines("after")) and len(set(lab.lines("ran"))) == 2


def test_the_servers_job_submits_blocks_beside_itself(flux):
    lab = flux.lab
    site = flux.init()
    lab.run("down")
    lab.configure({"site": "cluster"}, cluster=site)
    try:
        assert lab.run("run --cores 2 -- hostname").stdout.startswith("node")
    finally:
        lab.run("down")
        flux.init()
        lab.run("up")
