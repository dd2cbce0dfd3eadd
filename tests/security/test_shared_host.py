"""Private servers on a host with other users, and the same servers as a site's own, over TLS."""

import contextlib
import json
import os
import subprocess
from dataclasses import replace
from urllib.parse import urlsplit

import pytest

from pilotq.config.contact import Contact
from pilotq.config.errors import Unreachable
from pilotq.ledger.store.connection import Store
from pilotq.queues.consumer import Consumer, Loop
from pilotq.queues.publisher import Publisher
from pilotq.servers import service
from pilotq.servers.files import nodes_contact_path
from pilotq.servers.programs import probe
from support import stranger
from support.basics import wait_for
from support.clusters import open_folder
from support.faults.network import Network
from support.lab import Lab

NOBODY, SYSTEM_PYTHON = 65534, "/usr/bin/python3"
AS_NOBODY = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "cwd": "/", "env": {}}
needs_a_second_user = pytest.mark.skipif(
    os.geteuid() or not os.path.exists(SYSTEM_PYTHON), reason="needs root, and the system's Python"
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def owner():
    """As careless as a user can be: an open home, an open workdir and scratch, and no umask."""
    with open_folder() as folder, contextlib.closing(Lab(folder)) as lab:
        for name in ("home", "work", "workdir", "scratch"):
            (folder / name).mkdir(exist_ok=True)
            (folder / name).chmod(0o755)
        site = {"lrm": "local", "cores_per_node": 2, "workdir": "../workdir", "scratch": str(folder / "scratch")}
        lab.configure({"address": "127.0.0.1"}, local=site | {"env": {"SITE_TOKEN": "confidential-setting"}})
        (lab.dir / "pilotq.toml").chmod(0o600)
        lab.run("up", umask=0)
        yield lab


@needs_a_second_user
def test_another_user_can_neither_submit_nor_read_nor_find_a_secret(owner):
    folder, contact = owner.dir.parent, owner.contact
    owner.write("input", "confidential-input").chmod(0o600)
    owner.write("control", "a file that is open").chmod(0o644)
    owner.env["TOKEN"] = "confidential-variable"
    owner.run("run --batch said -- sh -c", "echo $TOKEN $SITE_TOKEN; echo $TOKEN >&2; exit 1", status=1, umask=0)
    staged = {"command": f"cp input output; {owner.until()}", "inputs": ["input"], "outputs": ["output"]}
    owner.run("submit --batch staged", owner.jsonl([staged]), umask=0)
    wait_for(lambda: list(folder.glob("scratch/*/*/output")), "the staged job")

    given = {"folder": str(folder), "pids": [*service.processes(owner.home).values()]}
    given["pids"] += [process.pid for process in owner.processes()]
    given |= {"redis": urlsplit(contact.redis).port, "amqp": urlsplit(contact.amqp).port}
    with open(stranger.__file__) as script:
        got = json.loads(subprocess.check_output([SYSTEM_PYTHON, "-", json.dumps(given)], stdin=script, **AS_NOBODY))

    assert got["uid"] == NOBODY and got["redis"] == ["-NOAUTH"] * 2 and not got["rabbitmq"]
    assert not got["writable"]
    assert {path for path in got["read"] if not path.endswith("/cmdline")} == {
        str(owner.dir / name) for name in ("control", "jobs.jsonl")
    }
    seen = " ".join(got["read"].values())
    assert "a file that is open" in seen and "pilotq.agent" in seen and "redis-server" in seen
    for secret in ("confidential", urlsplit(contact.amqp).password, urlsplit(contact.redis).password):
        assert secret not in seen


SQUATTER = """import select, socket, sys
server, links = socket.create_server(("127.0.0.1", 0)), []
print(server.getsockname()[1], flush=True)
while sys.stdin not in (ready := select.select([sys.stdin, server, *links], [], [])[0]):
    for link in ready:
        if link is server:
            links.append(server.accept()[0])
        else:
            print(link.recv(4096).decode("latin-1"), end="")
            links.remove(link)
            link.close()
"""


@needs_a_second_user
def test_nothing_is_sent_to_another_user_who_has_taken_a_servers_port(owner):
    def overheard(contact):
        options = AS_NOBODY | {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([SYSTEM_PYTHON, "-c", SQUATTER], **options) as squatter:
            port = squatter.stdout.readline().strip()
            taken = replace(contact, amqp=f"amqp://me:word@127.0.0.1:{port}", redis=f"redis://:word@127.0.0.1:{port}")
            assert not probe.redis_answers(taken) and not probe.rabbitmq_answers(taken)
            for connect in (Store(taken).check_format, lambda: Publisher(taken)):
                with pytest.raises(Unreachable):
                    connect()
            consumer = Consumer(loop := Loop(), lambda: taken, "local", print, print)
            consumer.close()
            loop.close()
            return squatter.communicate("")[0], consumer.trouble

    heard, trouble = overheard(owner.contact)
    assert not heard and "taken by another user" in trouble
    assert "word" in overheard(replace(owner.contact, owner=None))[0]


@pytest.fixture
def tls(owner):
    return Contact.read(nodes_contact_path(owner.home))


def test_own_servers_are_used_over_tls_by_every_part(tls, tmp_path):
    with contextlib.closing(Lab(tmp_path, tls)) as lab:
        lab.configure({"ca_file": str(lab.write("ca.pem", tls.ca))}, local={"lrm": "local"})
        job = lab.start("run -- sh -c", f"touch started; {lab.until()}; echo safe", stdout=subprocess.PIPE)
        wait_for((lab.dir / "started").exists)
        for part in ("pilotq.agent --contact", "pilotq.scheduler"):
            links = [link for process in lab.processes(part) for link in process.net_connections() if link.raddr]
            assert {link.raddr.port for link in links} == {urlsplit(url).port for url in (tls.amqp, tls.redis)}
        lab.open()
        assert job.communicate(timeout=120)[0] == "safe\n"
    assert tls.amqp.startswith("amqps://") and tls.redis.startswith("rediss://")


@pytest.mark.parametrize(("server", "title"), [("redis", "Redis"), ("amqp", "RabbitMQ")])
def test_an_own_server_under_a_name_that_is_not_its_own_is_refused(tls, tmp_path, server, title):
    url = urlsplit(getattr(tls, server))
    with contextlib.closing(Network(["127.0.0.2"], {server: lambda: url.port})) as network:
        moved = url.geturl().replace(f"{url.hostname}:{url.port}", f"127.0.0.2:{network.ports[server]}")
        with contextlib.closing(Lab(tmp_path, replace(tls, **{server: moved}))) as lab:
            lab.configure({"ca_file": str(lab.write("ca.pem", tls.ca))}, local={"lrm": "local"})
            said = lab.run("up", status=3).stderr
    assert f"{title} at 127.0.0.2" in said and "mismatch" in said and url.password not in said


def test_own_servers_with_an_unknown_authority_are_refused(tls, tmp_path):
    with contextlib.closing(Lab(tmp_path, tls)) as lab:
        assert "CERTIFICATE_VERIFY_FAILED" in lab.run("status", status=3).stderr
