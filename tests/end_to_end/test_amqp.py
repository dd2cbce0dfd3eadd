"""Publishing to the exchange with pika alone."""

import json
import shlex

import msgpack
import pika
import pytest

from support.basics import wait_for

JSON, MSGPACK = "application/json", "application/msgpack"


class Publisher:
    def __init__(self, lab):
        urls = dict(shlex.split(line)[1].split("=", 1) for line in lab.run("env").stdout.splitlines())
        self.connection = pika.Connection(pika.URLParameters(urls["PILOTQ_AMQP_URL"]))
        self.channel, self.exchange = self.connection.channel(), lab.namespace
        self.replies = self.channel.queue_declare("", exclusive=True).method.queue

    def send(self, body, key="any", kind=JSON, **properties):
        encode = msgpack.packb if kind == MSGPACK else json.dumps
        body = body if isinstance(body, bytes) else encode(body)
        self.channel.basic_publish(self.exchange, key, body, pika.BasicProperties(content_type=kind, **properties))

    def receive(self, queue):
        return wait_for(
            lambda: (got := self.channel.basic_get(queue, auto_ack=True))[0] and got[1:], f"a message in {queue}"
        )


@pytest.fixture
def publisher(lab):
    publisher = Publisher(lab)
    yield publisher
    publisher.connection.close()


def test_results_come_back_in_the_encoding_of_the_job(lab, publisher):
    publisher.send({"command": "exit 3", "name": "j"}, reply_to=publisher.replies, correlation_id="mine")
    properties, body = publisher.receive(publisher.replies)
    assert properties.correlation_id == "mine"
    assert json.loads(body) == lab.rows("jobs amqp")[0]
    assert json.loads(body)["exit_code"] == 3
    publisher.send(
        {"command": ["true"], "batch": "b", "after": ["amqp/j"]}, "local", MSGPACK, reply_to=publisher.replies
    )
    assert msgpack.unpackb(publisher.receive(publisher.replies)[1])["state"] == "skipped"


def test_duplicates_collapse(lab, publisher):
    job = {"command": "echo $PILOTQ_JOB >> ran", "cwd": str(lab.dir)}
    for _ in range(3):
        publisher.send(job, message_id="by-id")
        publisher.send(job | {"name": "by-name"})
    publisher.send(job | {"name": "last", "after": ["by-id", "by-name"]}, reply_to=publisher.replies)
    publisher.receive(publisher.replies)
    assert sorted(lab.lines("ran")) == ["amqp/by-id", "amqp/by-name", "amqp/last"]


def test_bad_messages_are_rejected_with_the_reason_and_stop_nothing(lab, publisher):
    bad = {
        "not valid application/json": {"body": b"{nope"},
        "not valid application/msgpack": {"body": b"\x91" * 100_000, "kind": MSGPACK},
        "content_type is text/plain": {"body": b"true", "kind": "text/plain"},
        "must be one job": {"body": ["true"]},
        "unknown field 'call'": {"body": {"call": ["", ""]}},
        "at most 1M": {"body": {"command": "x" * (2 << 20)}},
        "unknown routing key 'locale'": {"body": {"command": "true"}, "key": "locale"},
        "no site can run this job": {"body": {"command": "true", "cores": 64}},
        "no job and no other batch": {"body": {"command": "true", "after": ["absent"]}},
    }
    for reason, message in bad.items():
        publisher.send(**message, correlation_id=reason)
    publisher.send({"command": "true"}, reply_to=publisher.replies)
    assert json.loads(publisher.receive(publisher.replies)[1])["state"] == "done"
    rejected = [publisher.receive(f"{lab.namespace}.rejected")[0] for _ in bad]
    assert {one.correlation_id for one in rejected if one.correlation_id in one.headers["reason"]} == bad.keys()
    assert lab.reader.batch("amqp").total == 1
