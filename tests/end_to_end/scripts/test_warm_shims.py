"""A call that the warm process answers is the caller's own."""

import os
import subprocess

import pytest

from support.basics import wait_for
from support.scripts import sh, with_shims


@pytest.fixture
def warm(lab):
    shims = with_shims(lab)
    sh(shims, "FIRST=secret squeue")
    wait_for(lambda: shims.processes("warm-shims"), "the warm process")
    return shims


def test_a_job_inherits_from_its_caller(warm):
    (server,) = warm.processes("warm-shims")
    assert "FIRST" not in server.environ()
    script = "#!/bin/sh\necho ${FIRST-none} $OWN $(umask) $(ulimit -n) $(basename $PWD)\n"
    warm.write("there/job", script)
    sh(warm, "cd there; umask 027; OWN=1 sbatch --wait -o one < job")
    sh(warm, "cd there; ulimit -n 200; OWN=2 sbatch --wait -o two job")
    sh(warm, "cd there; OWN=3 bash -c 'sbatch --wait -o three <(cat job)'")
    mask, files = sh(warm, "umask; ulimit -n").stdout.split()
    assert [warm.lines(f"there/{name}") for name in ("one", "two", "three")] == [
        [f"none 1 0027 {files} there"],
        [f"none 2 {mask} 200 there"],
        [f"none 3 {mask} {files} there"],
    ]
    sh(warm, "sbatch --wait --wrap 'exit 7'", status=7)


def test_a_call_is_a_fork_of_the_warm_process_and_ends_with_its_caller(warm):
    (server,) = warm.processes("warm-shims")
    line = ["sh", "-c", "exec sbatch --hold --wait --wrap true"]
    with subprocess.Popen(line, cwd=warm.dir, env=warm.env, stdout=subprocess.PIPE) as caller:
        assert caller.stdout.readline().startswith(b"Submitted")
        assert len(server.children()) == 1
        caller.kill()
    wait_for(lambda: not server.children(), "the call to end")


@pytest.mark.skipif(os.getuid() != 0, reason="only root can be somebody else")
def test_a_stranger_is_not_answered(warm):
    (server,) = warm.processes("warm-shims")
    (address,) = {one.laddr for one in server.net_connections("unix") if one.laddr}
    knock = "import socket, sys; s = socket.socket(1); s.connect('\\0' + sys.argv[1][1:]); sys.exit(len(s.recv(1)))"
    subprocess.run(["/usr/bin/python3", "-c", knock, address], user=65534, cwd="/", check=True, timeout=20)
