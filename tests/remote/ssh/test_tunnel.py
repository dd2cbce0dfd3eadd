"""The tunnel, through a real sshd that has its default `GatewayPorts no`."""

import contextlib
import json
import os
import socket
import socketserver
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from pilotq.config.site import Site
from pilotq.lrm.registry import effective
from pilotq.remote.errors import LoginNeeded, SiteError
from pilotq.remote.ssh.runner import SshRunner
from pilotq.remote.ssh.tunnel import Tunnel
from support.basics import wait_for
from support.sshd import HOST, is_gone, sshd

pytestmark = pytest.mark.cluster

# sshd itself would listen on 127.0.0.1 alone.
SITE = Site("cluster", lrm="slurm", ssh=HOST, address="127.0.0.2", command_timeout=30)


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError):
            self.request.sendall(self.server.greeting)
            while data := self.request.recv(65536):
                self.request.sendall(data)


class EchoServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 512


@pytest.fixture
def targets():
    with contextlib.ExitStack() as stack:
        addresses = {}
        for name in ("amqp", "redis"):
            echo = stack.enter_context(EchoServer(("127.0.0.1", 0), Echo))
            echo.greeting = name.encode()
            threading.Thread(target=echo.serve_forever, args=(0.02,)).start()
            stack.callback(echo.shutdown)
            addresses[name] = echo.server_address
        yield addresses


@pytest.fixture
def server():
    with sshd() as running:
        yield running


@pytest.fixture
def tunnel(server, tmp_path):
    with contextlib.closing(Tunnel(SITE, tmp_path)) as opened:
        yield opened


def exchange(address, data=b""):
    with socket.create_connection(address, 30) as link, link.makefile("rb") as replies, ThreadPoolExecutor(1) as pool:
        reply = pool.submit(replies.read)
        link.sendall(data)
        link.shutdown(socket.SHUT_WR)
        return reply.result()


def relay_of(server):
    (relay,) = {
        child for sshd in server.connections() for child in sshd.children() if "pilotq-relay" in child.cmdline()
    }
    return relay


def folder_of(home):
    return Path(json.loads((home / "tunnels" / "cluster.json").read_text())["folder"])


def test_nodes_reach_each_server_at_the_sites_address(tunnel, targets, tmp_path):
    reached = tunnel.keep(targets)
    assert [host for host, _ in reached.values()] == ["127.0.0.2"] * 2
    data = os.urandom(8 << 20)
    assert exchange(reached["amqp"], data) == b"amqp" + data
    with ThreadPoolExecutor(200) as pool:
        replies = pool.map(lambda n: exchange(reached["redis"], b"%d" % n), range(200))
        assert list(replies) == [b"redis%d" % n for n in range(200)]
    assert not folder_of(tmp_path).stat().st_mode & 0o077


def test_keeping_a_sound_tunnel_costs_nothing(tunnel, targets):
    reached, began = tunnel.keep(targets), time.process_time()
    assert all(tunnel.keep(targets) == reached for _ in range(1000))
    assert time.process_time() - began < 0.2


@pytest.mark.parametrize(
    ("lrm", "address", "told", "bound"),
    [
        ("slurm", None, socket.gethostname(), "0.0.0.0"),
        ("slurm", "lo", "127.0.0.1", "127.0.0.1"),
        ("local", None, "127.0.0.1", "127.0.0.1"),
    ],
)
def test_where_the_relay_listens(server, targets, tmp_path, lrm, address, told, bound):
    with contextlib.closing(Tunnel(effective(replace(SITE, lrm=lrm, address=address)), tmp_path)) as tunnel:
        assert tunnel.keep(targets)["amqp"][0] == told
        assert {link.laddr.ip for link in relay_of(server).net_connections()} == {bound}


def test_it_mends_itself_on_the_same_ports(tunnel, server, targets, tmp_path):
    reached = tunnel.keep(targets)
    for harm in (server.cut, lambda: relay_of(server).kill()):
        folder = folder_of(tmp_path)
        harm()
        wait_for(lambda folder=folder: tunnel.keep(targets) and folder_of(tmp_path) != folder, "a new relay")
        assert tunnel.keep(targets) == reached
        assert exchange(reached["redis"]) == b"redis"
        assert not folder.exists()


def test_a_relay_that_missed_the_cut_gives_up_its_ports(tunnel, server, targets, tmp_path):
    reached, old = tunnel.keep(targets), relay_of(server)
    server.freeze()
    SshRunner(SITE, tmp_path).master.close()  # as ssh does when its keep-alives go unanswered
    wait_for(lambda: tunnel.keep(targets) and is_gone(old), "the old relay to leave")
    assert tunnel.keep(targets) == reached
    assert exchange(reached["amqp"]) == b"amqp"


def test_servers_that_moved_are_followed(tunnel, targets):
    reached = tunnel.keep(targets)
    assert tunnel.keep({"amqp": targets["redis"], "redis": targets["amqp"]}) == reached
    assert exchange(reached["amqp"]) == b"redis"


def test_a_port_that_was_taken_meanwhile_is_replaced(tunnel, targets):
    before = tunnel.keep(targets)
    tunnel.close()
    with socket.create_server(before["amqp"]):
        after = tunnel.keep(targets)
    assert after["amqp"] != before["amqp"] and after["redis"] == before["redis"]
    assert exchange(after["amqp"]) == b"amqp"


def test_a_killed_scheduler_leaves_nothing_and_the_next_gets_its_ports(tunnel, server, targets, tmp_path):
    code = (
        "import json, pathlib, sys; from pilotq.config.site import Site; from pilotq.remote.ssh.tunnel import Tunnel; "
        "tunnel = Tunnel(Site.from_json(json.loads(sys.argv[1])), pathlib.Path(sys.argv[2])); "
        f"print(json.dumps(tunnel.keep({targets!r})), flush=True); input()"
    )
    argv = [sys.executable, "-c", code, json.dumps(SITE.to_json()), tmp_path]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as scheduler:
        reached = {name: tuple(address) for name, address in json.loads(scheduler.stdout.readline()).items()}
        processes = [relay_of(server), *psutil.Process(scheduler.pid).children(recursive=True)]
        folder = folder_of(tmp_path)
        assert str(folder) in Path("/proc/net/unix").read_text()
        scheduler.kill()
    wait_for(lambda: all(map(is_gone, processes)), "the relay and its ssh to end")
    wait_for(lambda: str(folder) not in Path("/proc/net/unix").read_text(), "sshd to close the forwards", 10)
    assert not folder.exists()
    assert tunnel.keep(targets) == reached


def test_a_site_that_forbids_forwarding_is_explained(targets, tmp_path):
    with sshd(options=["DisableForwarding yes"]), pytest.raises(SiteError, match="AllowTcpForwarding"):
        Tunnel(SITE, tmp_path).keep(targets)
    assert not folder_of(tmp_path).exists()


def test_a_needed_login_is_told_apart(tunnel, server, targets):
    (server.dir / "authorized_keys").write_text("")
    with pytest.raises(LoginNeeded, match="pilotq login cluster"):
        tunnel.keep(targets)
