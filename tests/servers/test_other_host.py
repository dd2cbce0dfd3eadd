"""Two login nodes with one home. The first has a host name and processes of its own, in namespaces."""

import json
import subprocess
from urllib.parse import urlsplit

import pytest

from pilotq.config.contact import Contact
from pilotq.servers import service
from pilotq.servers.programs import probe
from support.basics import wait_for

pytestmark = pytest.mark.cluster

UNSHARE = ["unshare", "--user", "--map-root-user", "--uts", "--pid", "--mount-proc", "--kill-child"]
# Named so that it can be reached without any name server.
FIRST_HOST = [*UNSHARE, "sh", "-c", 'hostname localhost && exec "$@"', "first"]


@pytest.fixture
def home(new_home):
    if subprocess.run([*FIRST_HOST, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no user namespaces")
    return new_home(address="0.0.0.0")


def test_a_second_host_uses_the_servers_and_takes_over_when_the_first_is_gone(home):
    with home.command(*FIRST_HOST) as first:
        try:
            assert "redis" in json.loads(first.stdout.readline())
            contact = home.up()
            assert contact == service.running(home.settings) and not home.pids() and not home.said
            parts = [urlsplit(url) for url in (contact.amqp, contact.redis)]
            assert [(url.scheme, url.hostname) for url in parts] == [("amqps", "localhost"), ("rediss", "localhost")]
            beyond_loopback = {port for address, port in home.listening() if address != "127.0.0.1"}
            assert beyond_loopback == {url.port for url in parts}
            home.redis(contact).set("accepted", 1)
        finally:
            first.kill()
    wait_for(lambda: not home.everything(), "the first host to go down")
    assert service.running(home.settings) is None

    local = home.up()
    assert "localhost is gone; taking over from it" in home.said
    assert len(home.pids()) == 4 and home.redis(local).exists("accepted")
    # Both hosts share an address here, so the old contact shows that ports, secrets and authority are the same.
    assert probe.both_answer(contact)
    assert Contact.read(service.nodes_contact_path(home.path)).ca == contact.ca
    assert home.down() and not home.everything()
