"""Submits jobs and gets their results with pika alone."""

import json
import os
import queue

import pika

jobs = [{"batch": "published", "name": str(code), "command": f"exit {code}"} for code in (0, 3)]
results = queue.SimpleQueue()

with pika.Connection(pika.URLParameters(os.environ["PILOTQ_AMQP_URL"])) as connection:
    channel = connection.channel()
    replies = channel.queue_declare("", exclusive=True).method.queue
    channel.basic_consume(replies, lambda _channel, _method, _properties, body: results.put(body), auto_ack=True)
    properties = pika.BasicProperties(content_type="application/json", reply_to=replies, delivery_mode=2)
    for job in jobs:
        channel.basic_publish("pilotq", "any", json.dumps(job), properties)
    for _ in jobs:
        result = json.loads(results.get())
        print(result["id"], result["state"], result["exit_code"])
