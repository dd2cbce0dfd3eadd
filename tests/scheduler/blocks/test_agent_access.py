"""What a tunnel may carry, and where agents are told to connect."""

import contextlib
import subprocess

import pytest
import redis

from pilotq.config.contact import Contact
from pilotq.config.site import Site
from pilotq.ledger.store.connection import Store
from pilotq.queues.amqp import parameters
from pilotq.remote.connect import runner_for
from pilotq.remote.errors import SiteError
from pilotq.scheduler.blocks.agent_access import AgentAccess, check_fit_for_a_tunnel
from pilotq.servers.programs.finding import find_servers
from support.basics import wait_for
from support.sshd import sshd

AMQP, REDIS = "amqp://me:secret@127.0.0.1", "redis://:secret@127.0.0.1"


@pytest.mark.parametrize(
    ("contact", "words"),
    [
        (Contact(AMQP, "redis://127.0.0.1"), "Redis has no password"),
        (Contact(AMQP, "unix:///redis.sock"), "Redis has no password"),
        (Contact("amqp://127.0.0.1", REDIS), "used as guest"),
        (Contact("amqp://guest:guest@127.0.0.1", REDIS), "used as guest"),
        (Contact(AMQP.replace("amqp", "amqps"), REDIS), "set ca_file"),
    ],
)
def test_servers_that_a_tunnel_would_expose_are_refused(contact, words):
    with pytest.raises(SiteError, match=words):
        check_fit_for_a_tunnel(contact)


def test_a_sites_address_replaces_only_the_host(tmp_path):
    site = Site("cluster", lrm="slurm", address="fd00::1", workdir=str(tmp_path))
    contact = Contact(f"{AMQP}/lab", f"{REDIS}:7000/3")
    AgentAccess(site, tmp_path, runner_for(site, tmp_path)).keep(contact, contact)
    told = Contact.read(tmp_path / "contact.json")
    assert (told.amqp, told.redis) == ("amqp://me:secret@[fd00::1]:5672/lab", "redis://:secret@[fd00::1]:7000/3")


@pytest.mark.cluster
def test_a_redis_on_a_socket_is_reached_through_the_tunnel(tmp_path):
    program = find_servers(print)[0]["redis"]
    with sshd() as server, contextlib.ExitStack() as stack:
        socket = server.dir / "redis.sock"
        (tmp_path / "redis.conf").write_text(f"port 0\nunixsocket {socket}\nrequirepass secret\nsave ''\n")
        stack.callback(stack.enter_context(subprocess.Popen([program, "redis.conf"], cwd=tmp_path)).terminate)
        wait_for(socket.exists, "Redis to listen")
        site = Site("far", ssh=server.host, workdir="~/work")
        contact = Contact(f"{AMQP}:{server.port}", f"unix://:secret@{socket}?db=2")
        gateway = stack.enter_context(contextlib.closing(AgentAccess(site, tmp_path, runner_for(site, tmp_path))))
        gateway.keep(contact, contact)
        Store(Contact.read(server.home / "work/contact.json")).redis.set("through", "the tunnel")
        assert redis.Redis(unix_socket_path=str(socket), password="secret", db=2).get("through") == b"the tunnel"


@pytest.mark.parametrize(
    ("url", "port", "secure"),
    [("amqps://u:p@host", 5671, True), ("amqps://u:p@host:5672", 5672, True), ("amqp://u:p@host", 5672, False)],
)
def test_a_url_without_a_port_has_its_schemes(url, port, secure):
    found = parameters(Contact(url, "redis://host"))
    assert (found.port, bool(found.ssl_options)) == (port, secure)
