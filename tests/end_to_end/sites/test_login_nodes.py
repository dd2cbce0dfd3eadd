"""Two login nodes with one home. The first has a host name and processes of its own, in namespaces."""

import subprocess

import pytest

from support.basics import wait_for
from support.lab import PILOTQ

pytestmark = pytest.mark.cluster

UNSHARE = ["unshare", "--user", "--map-current-user", "--keep-caps", "--uts", "--pid", "--mount-proc", "--kill-child"]
# A short form of 127.0.0.2, so the name needs no name server. The second host won't listen there.
FIRST = "127.2"
NAME_IT = f"import os, socket, sys; socket.sethostname({FIRST!r}); os.execvp(sys.argv[1], sys.argv[1:])"
FIRST_HOST = [*UNSHARE, PILOTQ[0], "-c", NAME_IT]


def test_running_agents_find_the_servers_on_a_second_login_node(slurm_cluster, private_lab):
    if subprocess.run([*FIRST_HOST, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no user namespaces")
    lab = private_lab
    lab.env |= slurm_cluster.env
    sites = {"cluster": {"lrm": "slurm", "cores_per_node": 2, "max_nodes": 1}}
    sites["login"] = {"lrm": "local", "cores_per_node": 1, "lease": "4s"}
    lab.configure(**sites)
    script = f"echo $PILOTQ_JOB >> {lab.dir}/started; {lab.until()}; echo $PILOTQ_JOB"
    jobs = [{"command": script, "sites": ["cluster"]}] * 4 + [{"command": script, "sites": ["login"]}]
    submit = ["sh", "-c", '"$@" && read -r _', "first", *PILOTQ, "submit", "--batch", "b", lab.jsonl(jobs)]
    with subprocess.Popen([*FIRST_HOST, *submit], cwd=lab.dir, env=lab.env, stdin=subprocess.PIPE) as first:
        try:
            wait_for(lambda: first.poll() is not None or len(lab.lines("started")) == 3, "the first jobs", 150)
            looked = lab.run("status --json")
            assert '"running": 3' in looked.stdout and "starting" not in looked.stderr
        finally:
            first.kill()

    lab.configure({"address": "127.0.0.3"}, **sites)
    assert f"{FIRST} is gone; taking over from it" in lab.run("status").stderr
    lab.open()
    lab.wait_until("b", done=5)
    # Only the job that ran on the lost host itself starts twice.
    assert sorted(lab.lines("started")) == ["b/1", "b/2", "b/3", "b/4", "b/5", "b/5"]
    assert len({job["block"] for job in lab.jobs("b").values() if job["site"] == "cluster"}) == 1
    assert lab.run("logs b/1").stdout == "b/1\n"
    assert "127.0.0.3" in (lab.home / "sites/cluster/contact.json").read_text()
    lab.run("down")
