"""Work that is under way during an outage, and must carry on as if there had been none."""

import time

import psutil

from pilotq.servers import service

from ..basics import wait_for


def start_work(lab, running, batch="b"):
    """Twice as many jobs as can run, which all wait for the gate `batch`. Returns the ids of the blocks."""
    script = f"echo {{index}} >> {lab.dir}/{batch}.started; {lab.until(batch)}"
    lab.run(f"submit --batch {batch} --array 1-{2 * running} -- sh -c", script)
    lab.wait_until(batch, running=running, queued=running)
    wait_for(lambda: len(lab.lines(f"{batch}.started")) == running, "the jobs to start")
    return [block.id for block in lab.reader.blocks()]


def assert_carries_on(lab, blocks, batch="b"):
    lab.open(batch)
    wait_for(lambda: not lab.reader.batch(batch).unfinished, f"{batch} to end", 120)
    jobs = lab.jobs(batch)
    assert {(job["state"], job["attempts"], job["requeues"]) for job in jobs.values()} == {("done", 1, 0)}, jobs
    assert sorted(lab.lines(f"{batch}.started")) == sorted(jobs)
    assert [block.id for block in lab.reader.blocks()] == blocks


def kill_everything(lab):
    """All that runs on the login node. The supervisor comes first, so that nothing is started again."""
    processes = [psutil.Process(pid) for pid in service.processes(lab.home).values()]
    for process in processes:
        process.kill()
    wait_for(lambda: not service.processes(lab.home), "them to end")
    return len(processes)


def outlast_leases(lease):
    """Here the passing of time is itself the fault."""
    time.sleep(lease + 1)
