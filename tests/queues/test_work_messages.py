"""The work message, and the names of the work queues."""

import pytest

from pilotq.queues.amqp import decode_work, encode_work, queue_name


def test_a_work_message_carries_ids_and_tickets():
    assert decode_work(encode_work([("b/\N{SNOWMAN}", 1), ("b/2", 1 << 40)])) == [
        ("b/\N{SNOWMAN}", 1),
        ("b/2", 1 << 40),
    ]


@pytest.mark.parametrize("body", [b"", b"\xc1", b"{}", b"\x92\x01\x01", b"\x92\x01\x91\x92\x01\x01"])
def test_anything_else_holds_no_job(body):
    assert decode_work(body) == []


def test_names_fit_amqp_and_differ_however_long_the_shapes_are():
    names = {queue_name("n" * 100, "s" * 100, f"cores=1 sites={'x' * 500}{number}") for number in range(50)}
    assert len(names) == 50 and max(len(name.encode()) for name in names) <= 255
