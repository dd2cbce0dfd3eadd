"""Login nodes that allow no daemons, few resources, few ports and no internet."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from pilotq.client.hosting import server_job
from pilotq.config.errors import BadInput
from pilotq.config.settings import parse_settings
from pilotq.servers import service
from pilotq.servers.programs import finding, install
from pilotq.servers.supervision.state import current_state
from support.basics import wait_for
from support.faults.outage import assert_carries_on, start_work
from support.handover import hand_over_at
from support.lab import PILOTQ

LOCAL = {"lrm": "local", "cores_per_node": 2}


def test_without_autostart_no_command_leaves_a_process(private_lab):
    lab = private_lab
    lab.configure({"autostart": False}, local=LOCAL)
    assert "no scheduler is running" in lab.run("submit --batch b -- echo hello").stderr
    readers = [lab.start("status b", stdout=subprocess.PIPE) for _ in range(3)]
    assert [reader.stdout.read().partition("\n")[0] for reader in readers] == ["b: 1 pending"] * 3
    assert [reader.wait() for reader in readers] == [0] * 3
    assert not lab.processes() and not (lab.home / "logs/rabbitmq.log").exists()
    lab.run("wait b")
    wait_for(lambda: not lab.processes(), "the block's last process to end", 5)
    assert lab.run("logs b").stdout == "hello\n" and not lab.processes()
    killed = lab.start("redis-cli blpop nothing 0")
    wait_for(lambda: "redis" in service.processes(lab.home), "Redis")
    killed.kill()
    wait_for(lambda: not lab.processes(), "Redis to stop")
    lab.run("up")
    assert lab.run("status b").stdout.startswith("b: 1 done") and len(service.processes(lab.home)) == 4


def test_the_servers_job_hands_over_while_the_blocks_run_on(private_lab):
    lab = private_lab
    service_site = {"lrm": "local"} | hand_over_at(lab, "successor")
    lab.configure({"site": "service", "idle_stop": "2s"}, local=LOCAL | {"idle_timeout": "2s"}, service=service_site)
    lab.run("status")
    assert not lab.processes()
    script = f"echo {{index}} >> b.started; {lab.until('b')}"
    assert "will run the servers" in lab.run("submit --batch b --array 1-4 --sites local -- sh -c", script).stderr
    waiting = lab.start("wait b")
    wait_for(lambda: len(lab.lines("b.started")) == 2, "the jobs to start", 120)
    (first,), number = lab.processes("hosting.host"), current_state(lab.home).number
    blocks = [block["id"] for block in lab.rows("blocks")]
    lab.open("successor")
    wait_for(lambda: (state := current_state(lab.home)).number > number and state.keeps_scheduler, "a successor", 120)
    wait_for(lambda: first not in lab.processes("hosting.host"), "the first job to end")
    assert len(list(server_job.recorded(lab.home))) == 1  # The successor has most of its time left.
    lab.open("b")
    assert waiting.wait(120) == 0
    assert {(job["attempts"], job["block"]) for job in lab.rows("jobs b")} == {(1, *blocks)}
    wait_for(lambda: not lab.processes(), "the idle servers' job to end", 120)


def test_a_servers_job_that_fails_is_reported(private_lab):
    private_lab.configure({"site": "local"}, local=LOCAL | {"setup": "echo no such module; false"})
    said = private_lab.run("run -- true", status=3).stderr
    assert "ended before it had started them" in said and "no such module" in said


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ports = 4000", "the first and the last"),
        ('ports = "4000-4001"', "at least four"),
        ('site = "other"', "unknown site"),
        ('autostart = "no"', "true or false"),
    ],
)
def test_bad_settings_are_explained(line, words):
    with pytest.raises(BadInput, match=words):
        parse_settings(f"[broker]\n{line}")


def test_it_starts_within_a_login_nodes_limits_and_keeps_to_its_ports(private_lab):
    lab = private_lab
    finding.find_servers(print)
    lab.prefix = ["sh", "-c", 'ulimit -v 1000000 && exec "$@"', "sh"]
    lab.configure({"ports": "19000-19400", "address": "127.0.0.1"}, local=LOCAL)
    blocks = start_work(lab, 2)
    servers = [psutil.Process(pid) for pid in service.processes(lab.home).values()]
    everyone = {*servers, *(child for server in servers for child in server.children())}
    assert sum(process.num_threads() for process in everyone) <= 50
    ports = {link.laddr.port for one in everyone for link in one.net_connections() if link.status == psutil.CONN_LISTEN}
    assert len(ports) == 4 and all(19000 <= port <= 19400 for port in ports)
    lab.configure({"ports": [19500, 19900], "address": "127.0.0.1"}, local=LOCAL)
    lab.run("status")
    assert 19500 <= urlsplit(lab.contact.redis).port <= 19900
    assert_carries_on(lab, blocks)
    lab.run("down")
    lab.prefix = ["bash", "-c", 'ulimit -v 230000 && exec "$@"', "bash"]
    assert "`ulimit -v` is 230000" in lab.run("up", status=3).stderr


@pytest.mark.skipif(os.getuid() != 0, reason="only root can go on beyond its limit on processes")
def test_a_low_limit_on_processes_is_named_at_the_start(private_lab):
    private_lab.prefix = ["bash", "-c", 'ulimit -u 40 && exec "$@"', "bash"]
    assert "`ulimit -u` allows 40 processes and threads" in private_lab.run("up").stderr


def test_a_scheduler_that_keeps_failing_is_reported_with_the_limits(private_lab):
    lab = private_lab
    finding.find_servers(print)
    crash = "import os, sys\nif 'pilotq.scheduler' in sys.orig_argv: os.write(2, b'no new thread'), os._exit(1)"
    lab.env["PYTHONPATH"] = str(lab.write("broken/sitecustomize.py", crash).parent)
    lab.prefix = ["sh", "-c", 'ulimit -v 1000000 && exec "$@"', "sh"]
    lines = lab.start("run -- true", stderr=subprocess.PIPE).stderr
    assert "`ulimit -v` is 1000000" in next(line for line in lines if "the scheduler keeps failing" in line)
    assert "no new thread" in next(lines)


def test_valkey_counts_as_redis(private_lab, tmp_path):
    lab = private_lab
    if not (valkey := shutil.which("valkey-server", path=os.environ.get("VALKEY_BIN"))):
        pytest.skip("this needs valkey-server on PATH or in $VALKEY_BIN")
    if shutil.which("redis-server"):
        pytest.skip("redis-server is on PATH, and comes first")
    (tmp_path / "bin").mkdir()
    for name in ("valkey-server", "valkey-cli"):
        (tmp_path / "bin" / name).symlink_to(Path(valkey).with_name(name))
    lab.env["PATH"] += f":{tmp_path}/bin"
    assert lab.run("run --array 1-2 --keep-order -- echo {index}").stdout == "1\n2\n"
    assert "valkey_version" in lab.run("redis-cli info server").stdout


def test_a_pack_runs_at_any_path_with_no_network(private_lab, tmp_path):
    lab, offline = private_lab, ["unshare", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*offline, "true"], capture_output=True).returncode:
        pytest.skip("this needs a network namespace")
    lab.run("servers pack servers.tar.gz")
    paths = list(install.prefix_path().rglob("*"))
    assert len(paths) < 3000 and sum(path.lstat().st_size for path in paths) < 150 << 20
    lab.write("cut.tar.gz", (lab.dir / "servers.tar.gz").read_bytes()[: 5 << 20])
    lab.env["XDG_CACHE_HOME"] = str(cache := tmp_path / "it's a $cache")
    assert "is damaged" in lab.run("servers unpack cut.tar.gz", status=2).stderr
    assert [path.name for path in (cache / "pilotq").iterdir() if path.is_dir()] == []
    # SIOCSIFFLAGS brings loopback up. The original installation is hidden, so that nothing can be read from there.
    up = "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sh22x', b'lo', 1))"
    hide = f"mount -t tmpfs none {shlex.quote(str(install.prefix_path()))}"
    steps = ["servers unpack servers.tar.gz", "run -- echo offline", "down"]
    script = [
        hide,
        "ulimit -v 1000000",
        shlex.join([sys.executable, "-c", up]),
        *(f"{shlex.join(PILOTQ)} {step}" for step in steps),
    ]
    done = subprocess.run(
        [*offline, "--mount", "sh", "-ec", "\n".join(script)], cwd=lab.dir, env=lab.env, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "offline\n"), done.stderr
