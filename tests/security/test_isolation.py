"""Namespaces on one pair of servers, and messages that try to be code."""

import base64
import contextlib
import json
import os
import pickle

import pika

from pilotq.queues.amqp import parameters, queue_name
from support.basics import wait_for
from support.faults.outage import assert_carries_on, start_work
from support.lab import Lab


def test_two_namespaces_do_not_touch_each_other(lab, servers, tmp_path):
    """With the same names for site, batch and jobs, and one namespace a prefix of the other."""
    lab.local(cores=1)
    blocks = start_work(lab, running=1)
    with contextlib.closing(Lab(tmp_path / "other", servers)) as other:
        other.namespace = f"{lab.namespace}.local"
        other.home = other.home.with_name(other.namespace)
        other.local(cores=1)
        assert not set(start_work(other, running=1)) & set(blocks)
        assert sum(other.reader.counts().values()) == 2
        other.run("cancel b")
        other.run("forget b")
    assert other.lines("b.started") == ["1"]
    assert lab.reader.scheduler()
    assert_carries_on(lab, blocks)


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_nothing_from_a_queue_is_unpickled(lab):
    lab.run("run -- true")
    payload = pickle.dumps(MakesFolder(proof := lab.dir / "unpickled"))
    as_call = json.dumps({"call": [base64.b64encode(payload).decode()] * 2}).encode()
    messages = [("application/python-pickle", payload), ("application/msgpack", payload), ("application/json", as_call)]
    with contextlib.closing(pika.Connection(parameters(lab.contact))) as connection:
        channel = connection.channel()
        channel.basic_publish("", queue_name(lab.namespace, "local", "cores=1"), payload)
        for content_type, body in messages:
            channel.basic_publish(lab.namespace, "any", body, pika.BasicProperties(content_type))
        rejected = f"{lab.namespace}.rejected"
        wait_for(lambda: channel.queue_declare(rejected, passive=True).method.message_count == len(messages))
    lab.run("run -- true")
    assert len(lab.reader.blocks()) == 1, "the agent lives on"
    assert not proof.exists()
    pickle.loads(payload)
    assert proof.exists()
