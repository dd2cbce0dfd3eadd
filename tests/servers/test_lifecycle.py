"""Starting, keeping and stopping the real servers. The tests share a home, since RabbitMQ is slow to start."""

import json
import os
import signal
import subprocess
import time
from dataclasses import asdict, replace

import pytest

from pilotq.config.errors import BadInput
from pilotq.config.settings import Broker
from pilotq.servers import service
from pilotq.servers.programs import probe
from support.basics import wait_for

EVERYONE = {"supervisor", "redis", "rabbitmq", "scheduler"}


@pytest.fixture(scope="module")
def home(new_home):
    return new_home()


def test_commands_started_at_once_share_one_set_of_servers(home):
    home.down()
    assert service.running(home.settings) is None
    commands = [home.command() for _ in range(3)]
    (told,) = {command.communicate()[0] for command in commands}
    contact = service.running(home.settings)
    assert asdict(contact).items() <= json.loads(told).items() and probe.both_answer(contact)
    names = [process.name() for process in home.everything()]
    assert [names.count(name) for name in ("redis-server", "beam.smp", "sleep")] == [1, 1, 1]
    assert home.pids().keys() == EVERYONE


def test_a_further_command_finds_them_quickly_and_silently(home):
    contact, pids, began = home.up(), home.pids(), time.process_time()
    home.said.clear()
    assert home.up() == contact
    assert time.process_time() - began < 0.1 and home.pids() == pids and not home.said


def test_redis_cli_opens_the_server_with_no_secret_in_its_arguments(home):
    contact = home.up()
    home.redis(contact).set("greeting", "hello")
    argv, env = service.redis_cli(contact)
    assert subprocess.check_output([*argv, "get", "greeting"], env=os.environ | env) == b"hello\n"
    assert env["REDISCLI_AUTH"] not in " ".join(argv)


def test_urls_are_refused_while_private_servers_run_unless_they_are_theirs(home):
    contact = home.up()
    theirs = replace(home.settings, broker=Broker(contact.amqp, contact.redis))
    assert service.ensure_up(theirs, home.scheduler, print) == contact
    others = replace(home.settings, broker=Broker(contact.amqp, f"unix://{home.path}/other.sock"))
    with pytest.raises(BadInput, match="run `pilotq down` first"):
        service.ensure_up(others, home.scheduler, print)


def test_with_own_servers_only_the_scheduler_is_kept(home, new_home):
    contact = home.up()
    other = new_home(amqp=contact.amqp, redis=contact.redis, namespace="other")
    assert other.up() == replace(contact, namespace="other", owner=None)
    assert other.pids().keys() == {"supervisor", "scheduler"}
    assert other.down() and probe.both_answer(contact)


@pytest.mark.parametrize("name", ["scheduler", "redis", "rabbitmq"])
def test_what_is_killed_is_started_again_with_no_command(home, name):
    contact, before = home.up(), home.pids()
    home.redis(contact).set("kept", name)
    os.kill(before[name], signal.SIGKILL)
    wait_for(lambda: home.pids().get(name, before[name]) != before[name], f"another {name}")
    wait_for(lambda: probe.both_answer(contact), "the servers to answer")
    assert home.pids() | {name: before[name]} == before
    assert home.redis(contact).get("kept") in (name, name.encode())


def test_a_new_supervisor_adopts_what_a_killed_one_left(home):
    contact, before = home.up(), home.pids()
    os.kill(before.pop("supervisor"), signal.SIGKILL)
    assert home.up() == contact
    assert home.pids().keys() == EVERYONE and before.items() <= home.pids().items()


def test_up_works_at_once_after_everything_was_killed(home):
    contact, before = home.up(), home.pids()
    home.redis(contact).set("accepted", 1)
    for pid in before.values():  # the supervisor is the first
        os.kill(pid, signal.SIGKILL)
    assert home.up() == contact
    assert probe.both_answer(contact) and home.redis(contact).exists("accepted")
    assert not set(before.values()) & set(home.pids().values())


@pytest.mark.parametrize("supervisor", ["alive", "killed"])
def test_nothing_remains_after_shut_down(home, supervisor):
    home.up()
    assert len(home.everything()) > len(EVERYONE)
    if supervisor == "killed":
        os.kill(home.pids()["supervisor"], signal.SIGKILL)
    assert home.down()
    assert not home.everything() and not home.pids() and service.running(home.settings) is None
    assert not home.down()
