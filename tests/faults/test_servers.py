"""The private servers' limits, restarts and losses."""

import contextlib
import shutil
import socket
from urllib.parse import urlsplit

import pika
import psutil
import pytest

from pilotq.queues.amqp import parameters, queue_name
from pilotq.queues.publisher import Publisher
from pilotq.servers import listening, service
from pilotq.servers.programs import probe
from support.basics import wait_for
from support.faults.catalogue import frozen
from support.faults.outage import assert_carries_on, kill_everything, start_work
from support.lab import Lab

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with contextlib.closing(Lab(tmp_path_factory.mktemp("rabbitmq"))) as lab:
        lab.local(cores=2)
        (lab.home / "servers").mkdir(parents=True)
        (lab.home / "servers" / "rabbitmq.extra.conf").write_text("consumer_timeout = 1000\n")
        (lab.home / "servers" / "rabbitmq").mkdir()
        (lab.home / "servers" / "rabbitmq" / "advanced.config").write_text(
            "[{rabbit, [{channel_tick_interval, 200}]}]."
        )
        yield lab


def part(lab, name):
    return psutil.Process(service.processes(lab.home)[name])


def hold_a_message_until_it_is_taken_away(lab):
    with contextlib.closing(pika.Connection(parameters(lab.contact))) as connection:
        channel = connection.channel()
        queue = channel.queue_declare("", exclusive=True).method.queue
        channel.basic_consume(queue, lambda *_: None)
        channel.basic_publish("", queue, b"")
        wait_for(lambda: not channel.is_open, "the consumer timeout")


def test_the_consumer_timeout_does_not_bound_a_job(lab):
    blocks = start_work(lab, 2, "long")
    for _ in range(2):
        hold_a_message_until_it_is_taken_away(lab)
    assert_carries_on(lab, blocks, "long")


def test_a_restart_and_redelivered_messages_start_no_second_copy(lab):
    blocks = start_work(lab, 2, "restart")
    part(lab, "rabbitmq").kill()
    wait_for(lambda: probe.both_answer(lab.contact), "RabbitMQ to be back", 120, 0.2)
    with contextlib.closing(Publisher(lab.contact)) as publisher:
        for job in [*lab.reader.batch_jobs("restart")] * 2:
            publisher.publish_work("local", "cores=1", [(job.id, int(job.fields["ticket"]))])
        publisher.flush()
        assert_carries_on(lab, blocks, "restart")
        wait_for(lambda: not publisher.declare_queue("local", "cores=1"), "the copies to be dropped")


def test_queues_that_were_lost_are_rebuilt_from_the_ledger(lab):
    blocks = start_work(lab, 2, "wiped")
    with frozen(part(lab, "supervisor")):
        (server := part(lab, "rabbitmq")).kill()
        wait_for(lambda: server.status() == psutil.STATUS_ZOMBIE and server.num_threads() == 1, "RabbitMQ to end")
        shutil.rmtree(lab.home / "servers" / "rabbitmq" / "data")
    assert_carries_on(lab, blocks, "wiped")
    with contextlib.closing(pika.Connection(parameters(lab.contact))) as connection:
        channel = connection.channel()
        assert channel.queue_declare(queue_name(lab.namespace, "local", "cores=1"), passive=True)
        wait_for(lambda: channel.queue_declare("pilotq.intake", durable=True).method.consumer_count, "the intake")


def test_up_works_after_an_unclean_stop_even_if_the_ports_were_taken(lab):
    blocks, before = start_work(lab, 2, "moved"), lab.contact
    assert kill_everything(lab) == 4
    with contextlib.ExitStack() as stack:
        for url in (before.amqp, before.redis):
            port = urlsplit(url).port
            wait_for(lambda port=port: listening.is_free(port, ["127.0.0.1"]), "the port to be free")
            stack.enter_context(socket.create_server(("127.0.0.1", port)))
        lab.run("up")
    assert lab.contact.amqp != before.amqp and lab.contact.redis != before.redis
    assert_carries_on(lab, blocks, "moved")
