"""What a stranger on the same host finds, with the servers set up for a site that is reached over ssh."""

import contextlib
import os
import socket
import ssl
import subprocess
from dataclasses import replace
from urllib.parse import urlsplit

import pika
import pytest
import redis
import trustme

from pilotq.config.contact import Contact
from pilotq.config.errors import Unreachable
from pilotq.config.site import Site
from pilotq.ledger.store.connection import Store
from pilotq.queues import amqp
from pilotq.remote.ssh.tunnel import Tunnel
from pilotq.servers import service
from pilotq.servers.programs import probe
from support.sshd import HOST, sshd

SITE = Site("cluster", lrm="slurm", ssh=HOST, address="127.0.0.2")


@pytest.fixture(scope="module")
def home(new_home):
    made, mask = new_home(sites={SITE.name: SITE}), os.umask(0)
    try:
        made.up()
    finally:
        os.umask(mask)
    return made


@pytest.fixture(scope="module")
def contacts(home):
    return {"plain": home.up(), "tls": Contact.read(service.nodes_contact_path(home.path))}


@pytest.fixture(params=["plain", "tls"])
def contact(request, contacts):
    return contacts[request.param]


def endpoint(url):
    return urlsplit(url).hostname, urlsplit(url).port


def with_login(url, login):
    return url.replace(urlsplit(url).netloc.rpartition("@")[0] + "@", login)


def test_only_the_servers_own_ports_are_open_and_only_on_loopback(home, contacts):
    expected = {endpoint(url) for contact in contacts.values() for url in (contact.amqp, contact.redis)}
    assert home.listening() == expected
    assert len(expected) == 4 and {host for host, _ in expected} == {"127.0.0.1"}
    assert "epmd" not in {process.name() for process in home.everything()}


def test_rabbitmqs_later_attempt_to_start_epmd_starts_none(home):
    """It runs such a node after a minute."""
    server = next(process for process in home.everything() if process.name().startswith("beam"))
    starter = ["erl", "-sname", "epmd-starter", "-noinput", "-s", "erlang", "halt"]
    subprocess.run(starter, env=server.environ(), cwd=server.cwd(), capture_output=True, timeout=60)
    assert "epmd" not in {process.name() for process in home.everything()}


def test_redis_needs_its_password(home, contact):
    assert home.redis(contact).ping()
    for login in ("", ":wrong@"):
        with pytest.raises(redis.AuthenticationError):
            home.redis(replace(contact, redis=with_login(contact.redis, login))).ping()


def test_rabbitmq_needs_its_password_and_has_no_guest(contact):
    assert probe.rabbitmq_answers(contact)
    for login in ("guest:guest@", "pilotq:wrong@"):
        with pytest.raises(probe.Refused):
            probe.rabbitmq_answers(replace(contact, amqp=with_login(contact.amqp, login)))


def test_clients_accept_only_the_private_authority(home, contacts, tmp_path, monkeypatch):
    """The servers stand for an impostor whose certificate the system trusts."""
    contact = contacts["tls"]
    assert contact.amqp.startswith("amqps://") and contact.redis.startswith("rediss://")
    misled = replace(contact, ca=trustme.CA().cert_pem.bytes().decode())
    (tmp_path / "system.pem").write_text(contact.ca)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "system.pem"))
    with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        Store(misled).now()
    assert Store(contact).now()
    with socket.create_connection(endpoint(contact.amqp)) as link, pytest.raises(ssl.SSLCertVerificationError):
        amqp.parameters(misled).ssl_options.context.wrap_socket(link)
    pika.Connection(amqp.parameters(contact)).close()


def test_redis_cli_speaks_tls(contacts):
    argv, env = service.redis_cli(contacts["tls"])
    assert subprocess.check_output([*argv, "ping"], env=os.environ | env) == b"PONG\n"


def test_no_secret_is_in_a_process_list_an_environment_or_a_log(home, contacts):
    contact = contacts["plain"]
    visible = [repr(contact), *home.said, *(log.read_text() for log in (home.path / "logs").iterdir())]
    visible += [f"{process.cmdline()} {process.environ()}" for process in home.everything()]
    cookie = (home.path / "servers" / "rabbitmq" / ".erlang.cookie").read_text()
    for secret in (urlsplit(contact.amqp).password, urlsplit(contact.redis).password, cookie):
        assert len(secret) >= 32 and not any(secret in text for text in visible)


def test_every_file_is_private_whatever_the_umask(home):
    paths = [home.path, *home.path.rglob("*")]
    assert len(paths) > 20
    assert not [path for path in paths if path.lstat().st_mode & 0o077]


@pytest.mark.cluster
def test_nodes_speak_tls_through_the_tunnel(home, contacts):
    contact = contacts["tls"]
    urls = {"amqp": contact.amqp, "redis": contact.redis}
    with sshd(), contextlib.closing(Tunnel(SITE, home.path)) as tunnel:
        reached = tunnel.keep({name: endpoint(url) for name, url in urls.items()})
        moved = {
            name: url.replace("{}:{}".format(*endpoint(url)), "{}:{}".format(*reached[name]))
            for name, url in urls.items()
        }
        assert all("@127.0.0.2:" in url for url in moved.values())
        assert home.redis(replace(contact, **moved)).ping()
        pika.Connection(amqp.parameters(replace(contact, **moved))).close()
