"""Loses work messages, as a broker that crashed might."""

import pika

from pilotq.queues.amqp import decode_work, parameters, queue_name


def lose_messages(contact, count, site="local", queue="cores=1"):
    """Takes them from the front of the queue, and returns their jobs' ids."""
    with pika.BlockingConnection(parameters(contact)) as connection:
        channel, name = connection.channel(), queue_name(contact.namespace, site, queue)
        return [job for _ in range(count) for job, _ in decode_work(channel.basic_get(name, auto_ack=True)[2])]
