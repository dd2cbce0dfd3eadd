"""A scheduler that dies, freezes or is cut off."""

import contextlib
import subprocess
from dataclasses import replace
from urllib.parse import urlsplit

import psutil

from pilotq.ledger.store import signals
from pilotq.ledger.store.connection import Store
from pilotq.servers import service
from support.basics import wait_for
from support.faults.catalogue import frozen
from support.faults.network import Network
from support.faults.outage import assert_carries_on, kill_everything, outlast_leases, start_work


def leader(lab):
    return (lab.reader.scheduler() or {}).get("id", "")


def test_a_new_scheduler_takes_the_blocks_back(lab):
    lab.local(cores=2, max_nodes=2, max_block_nodes=1, lease="3s")
    blocks = start_work(lab, running=4)
    psutil.Process(service.processes(lab.home)["scheduler"]).kill()
    wait_for(lambda: lab.reader.scheduler()["epoch"] == "2" if leader(lab) else None, "a restart with no command")
    kill_everything(lab)
    lab.run("up")  # while the dead one's lease has not yet ended
    assert "scheduler" in service.processes(lab.home)
    kill_everything(lab)
    outlast_leases(3)
    lab.run("up")
    assert_carries_on(lab, blocks)


def test_a_standby_takes_over_and_the_frozen_scheduler_does_no_harm(lab):
    lab.local(cores=2, max_nodes=2, max_block_nodes=1)
    blocks = start_work(lab, running=4)
    old, log = psutil.Process(service.processes(lab.home)["scheduler"]), lab.home / "logs" / "scheduler.log"
    standby = lab.start("scheduler", stderr=subprocess.PIPE)
    assert "standing by" in standby.stderr.readline()
    with frozen(old):
        wait_for(lambda: f"-{standby.pid}-" in leader(lab), "the standby to lead")
    wait_for(lambda: "standing by" in log.read_text(), "the old scheduler to step down")
    assert_carries_on(lab, blocks)
    standby.kill()
    wait_for(lambda: f"-{old.pid}-" in leader(lab), "the old scheduler to lead again")


def test_a_subscription_that_went_silent_is_replaced(servers, monkeypatch):
    monkeypatch.setattr(signals, "_QUIET_SECONDS", 0.2)
    port = urlsplit(servers.redis).port
    with contextlib.closing(Network(["127.0.0.1"], {"redis": lambda: port})) as network:
        relayed = replace(servers, redis=servers.redis.replace(f":{port}/", f":{network.ports['redis']}/"))
        with contextlib.closing(signals.Subscription(Store(relayed), ["news"])) as subscription:
            assert wait_for(lambda: subscription.wait(0.05)) == {"news"}
            network.half_open("127.0.0.1")
            assert wait_for(lambda: subscription.wait(0.05), "it to subscribe again") == {"news"}
