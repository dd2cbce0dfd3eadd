"""Which job gets a core that comes free, and what `why` says of the others."""

import pika

from pilotq.queues.amqp import decode_work, parameters, queue_name
from support.basics import wait_for


def test_a_few_jobs_behind_many_start_as_cores_come_free_and_each_batch_keeps_its_order(lab):
    lab.local(cores=1)
    lab.run("submit --batch many --array 1-2000 -- sh -c", f"{lab.until()}; echo many {{index}} >> order; sleep 0.3")
    wait_for(lambda: lab.reader.batch("many").counts["queued"] > 100, "a full window")
    lab.run("submit --batch few --array 1-5 -- sh -c", "echo few {index} >> order; sleep 0.3")
    wait_for(lambda: lab.reader.batch("many").counts["queued"] < 10, "the recall")
    lab.open()
    lab.run("wait few")
    started = [line.split() for line in lab.lines("order")]
    many = [int(index) for batch, index in started[: started.index(["few", "5"])] if batch == "many"]
    assert many == list(range(1, len(many) + 1)) and len(many) <= 12
    assert [index for batch, index in started if batch == "few"] == list("12345")


def test_jobs_whose_messages_are_lost_run_long_before_the_backlog_has(lab):
    lab.local(cores=8, lease="8s")
    lab.run("submit --batch b --array 1-20000 -- sh -c", f"{lab.until()}; sleep 0.3")
    lab.wait_until("b", running=8)
    thief = pika.BlockingConnection(parameters(lab.contact))
    name = queue_name(lab.namespace, "local", "cores=1")
    lost = [job for _ in range(3) for job, _ in decode_work(thief.channel().basic_get(name, auto_ack=True)[2])]
    thief.close()
    lab.open()
    wait_for(lambda: {job.state for job in lab.reader.jobs(lost)} == {"done"}, "the lost jobs", 120)
    assert lab.reader.batch("b").counts["done"] < 1000
    assert {job.fields["attempts"] for job in lab.reader.jobs(lost)} == {"1"}


def test_why_names_the_resource_that_is_short_who_has_it_and_who_is_ahead(lab):
    lab.local(cores=8, gpus_per_node=2, memory_per_node="4G")
    lab.run("submit --batch train --array 1-2 --gpus 1 --memory 2G --time 10m -- sh -c", lab.until())
    lab.wait_until("train", running=2)
    lab.run("submit --batch urgent --array 1-4 --gpus 1 --time 5m --priority 1 -- true")
    lab.run("submit --batch mine --gpus 1 -- true")
    lab.run("submit --batch large --memory 1G --priority 2 -- true")
    assert "4G of 4G of memory are taken, all by the batch train; the next" in lab.run("why large").stdout
    lab.run("cancel large")
    said = " ".join(lab.run("why mine").stdout.split())
    assert "2 of 2 GPUs are busy, all by the batch train; the batch urgent has a higher priority" in said
    assert "the next should start within about 20m" in said
