"""The way to a site is gone for longer than its agents' lease, as when a laptop loses its network."""

import pytest

from support.basics import wait_for
from support.faults.outage import assert_carries_on, outlast_leases, start_work
from support.sshd import sshd

pytestmark = pytest.mark.cluster


@pytest.fixture
def server():
    """Named before the lab, so that it still answers when the lab stops."""
    with sshd() as running:
        yield running


def test_blocks_are_not_given_up_before_their_agents_could_return(server, lab):
    lab.env |= server.env
    lab.configure(far={"lrm": "local", "ssh": server.host, "cores_per_node": 2, "lease": "5s", "poll_interval": "1s"})
    blocks = start_work(lab, running=2)
    usual = server.config.read_text()
    server.config.write_text(f"ProxyCommand false\n{usual}")
    try:
        server.cut()
        wait_for(lambda: not lab.reader.agents(), "the lease to lapse")
        outlast_leases(5)
    finally:
        server.config.write_text(usual)
    lab.wait_until("b", running=2)
    assert_carries_on(lab, blocks)
