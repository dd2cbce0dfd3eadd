"""Launchers. mpiexec and ssh run for real; the commands of absent batch systems are imitated and start tasks here."""

import os
import shutil
import signal
import subprocess

import pytest

from pilotq.lrm.launchers import launch_argv
from pilotq.lrm.model import BlockRequest
from support.basics import wait_for
from support.sshd import sshd

# Like the real ones, these pass a signal on to their tasks, and end them all when one fails.
MANY = """
trap 'kill $(jobs -p)' TERM
for host in $hosts; do ON=$host "$@" & done
while [[ $(jobs -rp) ]]; do wait -n || kill $(jobs -p); done
"""
IMITATIONS = {
    "pbsdsh": 'ON=$(sed -n "$(($2 + 1))p" "$PBS_NODEFILE") exec "${@:4}"',
    "blaunch": f"hosts=$2; shift 2{MANY}",
    "aprun": f"hosts=$(head -n $2 <<<$'a\\nb'); shift 6{MANY}",
    "ssh": 'cd /; ON=${@: -2:1} exec env --default-signal sh -c "${@: -1}"',
    "qrsh": 'cd /; ON=$3 exec sh -c "$4"',
}


@pytest.fixture
def start(bench):
    """Run a two-node block's script as its batch system would."""
    started = []

    def run(lrm, launcher, program=None, **settings):
        system = bench.system(lrm, launcher=launcher, workdir=str(bench.dir / "a 'b' $c"), **settings)
        script = f"{system.site.workdir}/blocks/pq-1.sh"
        system.runner.write(script, system.script(BlockRequest("pq-1", 2, 60)).encode())
        (bench.dir / "nodes").write_text("a\na\nb\nb\n")
        path = f"{bench.command(launcher, program or IMITATIONS[launcher])}:/usr/bin:/bin"
        env = {"PATH": path, "PBS_NODEFILE": str(bench.dir / "nodes"), "ON": "a"}
        started.append(subprocess.Popen(["bash", script], env=env, start_new_session=True))
        return started[-1]

    yield run
    for block in started:
        if block.poll() is None:
            os.killpg(block.pid, signal.SIGKILL)
            block.wait()


@pytest.mark.slow
@pytest.mark.parametrize(("lrm", "launcher"), [("pbs", "pbsdsh"), ("lsf", "blaunch"), ("pbs", "aprun"), ("pbs", "ssh")])
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGUSR2])
def test_each_node_has_one_agent_which_outlives_the_other_and_hears_the_end(bench, start, lrm, launcher, ending):
    block = start(lrm, launcher, env={"TEXT": "a 'b' $c"}, grace=1)
    first, second = sorted(bench.agents("pq-1", 2), key=lambda agent: agent.env["ON"])
    assert [(agent.env["ON"], agent.env["TEXT"]) for agent in (first, second)] == [("a", "a 'b' $c"), ("b", "a 'b' $c")]
    os.kill(first.pid, signal.SIGKILL)
    wait_for(lambda: not first.alive())
    assert block.poll() is None and second.signal() is None
    block.send_signal(ending)
    block.wait(20)
    assert second.signal() == "TERM"


@pytest.mark.slow
def test_the_script_outlives_a_pbsdsh_that_passes_the_signal_on_and_exits(bench, start):
    """OpenPBS's pbsdsh does so, and PBS kills a job's tasks as soon as its script has ended."""
    block = start("pbs", "pbsdsh", '"${@:4}" & trap "kill $!; exit 1" TERM; wait', grace=3)
    agents = bench.agents("pq-1", 2)
    block.terminate()
    assert [wait_for(agent.signal) for agent in agents] == ["TERM", "TERM"]
    with pytest.raises(subprocess.TimeoutExpired):
        block.wait(1)
    block.wait(20)


@pytest.mark.slow
def test_agents_that_ssh_started_leave_when_the_script_is_killed(bench, start):
    block = start("pbs", "ssh")
    agents = bench.agents("pq-1", 2)
    block.kill()
    block.wait()
    assert [wait_for(agent.signal, timeout=20) for agent in agents] == ["TERM", "TERM"]


def test_qrsh_starts_the_other_hosts_agents(bench, start):
    block = start("sge", "qrsh", parallel_environment="mpi", env={"STAND_IN_RUNS": "exit"})
    assert block.wait(20) == 0
    assert sorted(agent.env["ON"] for agent in bench.agents("pq-1", 2)) == ["a", "b"]


def test_no_hosts_is_an_error():
    done = subprocess.run(launch_argv("ssh", 2, ["true"]), env={"PATH": "/usr/bin:/bin"}, capture_output=True)
    assert done.returncode == 1 and b"named no hosts" in done.stderr


@pytest.mark.cluster
@pytest.mark.skipif(not shutil.which("mpiexec"), reason="no MPI is installed")
def test_a_real_mpiexec_starts_the_agent_and_passes_the_end_on(bench):
    (bench.dir / "nodes").write_text("localhost\n")
    env = {"PATH": os.environ["PATH"], "HOME": str(bench.dir), "COBALT_NODEFILE": str(bench.dir / "nodes")}
    env |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    argv = [str(bench.python), *["a 'b' $c"] * 7, "pq-1"]
    with subprocess.Popen(launch_argv("mpiexec", 1, argv), env=env, stdin=subprocess.DEVNULL) as block:
        try:
            [agent] = bench.agents("pq-1")
        finally:
            block.terminate()
    assert agent.argv == argv[1:] and wait_for(agent.signal, timeout=20) == "TERM"


@pytest.mark.cluster
def test_a_real_ssh_starts_the_agents_and_passes_the_end_on(bench, start):
    with sshd() as server:
        block = start("pbs", "ssh", f'exec {shutil.which("ssh")} -F {server.config} "$@"', env={"TEXT": "a 'b' $c"})
        agents = bench.agents("pq-1", 2)
        assert all("SSH_CONNECTION" in agent.env and agent.env["TEXT"] == "a 'b' $c" for agent in agents)
        os.killpg(block.pid, signal.SIGTERM)
        assert block.wait(20) == 0
        assert [agent.signal() for agent in agents] == ["TERM", "TERM"]
