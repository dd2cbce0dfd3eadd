"""Blocks that are ended in every way that Slurm offers. $ENDINGS sets how many; each way comes once by default."""

import itertools
import os

import pytest

from support.basics import wait_for

pytestmark = pytest.mark.cluster

# Each way is a line for bash, with the block's id in $id and its last node in $node.
WAYS = {
    "cancel": "scancel $id",
    "term to the steps": "scancel --signal=TERM $id",
    "int to the steps": "scancel --signal=INT $id",
    "term to all": "scancel --full --signal=TERM $id",
    "hup to the steps": "scancel --signal=HUP $id",
    "usr1 to the steps": "scancel --signal=USR1 $id",
    "kill": "scancel --signal=KILL $id",
    "term to the script": "scancel --batch --signal=TERM $id",
    "kill to the script": "scancel --batch --signal=KILL $id",
    "cancel the agents' step": "scancel $id.0",
    "suspend and cancel": "scontrol suspend $id; scancel $id",
    "requeue": "scontrol update JobId=$id Requeue=1; scontrol requeue $id",
    "node down": "scontrol update NodeName=$node State=DOWN Reason=test; scontrol update NodeName=$node State=RESUME",
    "preempt": "sbatch -p urgent -w $node --exclusive -o /dev/null --wrap true",
    "time limit": "scontrol update JobId=$id EndTime=now+1",
}
# Each goes on when its work is killed. The first two then exit with 0, and the third with an error of its own.
SCRIPTS = ("{work}; echo two", "srun {work}; echo two", "{work} || exit 3", "trap 'exit 0' TERM INT; {work} & wait")
COUNT = int(os.environ.get("ENDINGS", len(WAYS)))


@pytest.mark.timeout(120 + 60 * COUNT)
def test_no_job_that_the_end_of_its_block_touched_is_done_or_failed(centre):
    lab = centre.lab
    centre.init("scavenger", cores_per_node=2, max_nodes=2, node_granularity=2, poll_interval="1s", lease="10s")
    lab.write("work", "#!/bin/sh\necho $PILOTQ_LRM_ID >> began\nexec sleep 1000\n").chmod(0o755)
    for number, way in enumerate(itertools.islice(itertools.cycle(WAYS), COUNT)):
        # One job of two nodes shows what happens when only its other node goes.
        jobs = [{"command": script.format(work="./work")} for script in SCRIPTS]
        if way == "node down" or number // len(WAYS) % 2:
            jobs = [{"command": SCRIPTS[1].format(work="-K ./work"), "nodes": 2, "cores": 2}]
        (lab.dir / "began").unlink(missing_ok=True)
        lab.run(f"submit --batch b{number}", lab.jsonl(jobs))
        (block,) = set(wait_for(lambda: len(lab.lines("began")) == 4 and lab.lines("began"), f"the jobs before {way}"))
        node = centre.ask("scontrol", "show", "hostnames", centre.ask("squeue", "-hj", block, "-o%N").strip()).split()[
            -1
        ]
        centre.ask("env", f"id={block}", f"node={node}", "bash", "-ec", WAYS[way])

        def touched(batch=f"b{number}"):
            found = lab.jobs(batch).values()
            assert not [job for job in found if job["state"] in ("done", "failed")], f"after {way}"  # noqa: B023
            return all(job["requeues"] for job in found)

        wait_for(touched, f"the jobs to be requeued after {way}", 90)
        lab.run(f"cancel b{number}")
        # The next block may have begun the jobs again, and each way should meet a block of its own.
        centre.ask("scancel", "--quiet", "--me")
        centre.wait_for_empty_queue()
        wait_for(lambda: not lab.processes("sleep 1000"), "the work to end")


def test_a_preempted_job_on_a_block_of_one_node_gets_its_grace(centre):
    lab = centre.lab
    centre.init("scavenger", max_nodes=1, poll_interval="1s")
    # Without cgroups, Slurm's own TERM reaches every process, as it would in a batch script.
    save = "trap '' TERM; trap 'sleep 28; touch saved; exit' USR1; touch began; while :; do sleep 0.2; done"
    (lab.dir / "began").unlink(missing_ok=True)
    lab.run("submit --batch b --checkpoint USR1 -- bash -c", f"[ -e saved ] || {{ {save}; }}")
    wait_for(lambda: (lab.dir / "began").exists())
    centre.ask("sbatch", "-purgent", f"-w{lab.jobs('b')['1']['host']}", "--exclusive", "-o/dev/null", "--wrap=true")
    lab.wait_until("b", done=1)
    assert lab.jobs("b")["1"]["attempts"] == 2
