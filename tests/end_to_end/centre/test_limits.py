"""Queues with limits, on a real Slurm with accounting."""

import itertools
import time

import pytest

from support.basics import wait_for

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize("queue", ["main", "debug", "limited", "whole", "scavenger", "biology", "threads"])
def test_a_batch_finishes_with_only_what_init_prints(centre, queue):
    centre.init(queue)
    began = time.time()
    done = centre.lab.run("run --batch b --array 1-200 -- echo {index}")
    assert sorted(map(int, done.stdout.split())) == list(range(1, 201))
    blocks = [block for block in centre.blocks() if block["submitted"] >= began]
    assert all(block["lrm_id"] for block in blocks) and "limits" not in centre.site()


def test_init_reads_the_limits_of_the_qos_and_counts_real_cores(centre):
    assert centre.init("debug")["max_blocks"] == 2
    assert centre.init("limited")["max_block_time"] == "5m"
    assert centre.init("scavenger")["grace"] == "35s"
    wanted = {"project": "biology", "directives": ["--qos=wide"], "node_granularity": 2, "max_block_nodes": 2}
    assert wanted.items() <= centre.init("biology").items()
    assert centre.init("threads")["cores_per_node"] == centre.init("main")["cores_per_node"] // 2
    centre.lab.env |= {"SBATCH_PARTITION": "limited", "SBATCH_ACCOUNT": "biology"}
    assert 'queue = "limited"\nproject = "biology"' in centre.lab.run("init").stdout


@pytest.mark.parametrize(
    ("queue", "without"), [("debug", ()), ("debug", ["max_blocks", "max_nodes"]), ("pending", ["max_blocks"])]
)
def test_a_queue_of_two_jobs_reaches_all_its_nodes(centre, queue, without):
    centre.init(queue, without=without, poll_interval="2s")

    def is_full():
        assert centre.site().get("health", "ok") == "ok"
        return centre.running_nodes() == 4

    centre.lab.run("submit --batch b --array 1-2000 --time 2m -- sleep 1")
    wait_for(is_full, "all four nodes", 90, 0.3)
    assert not without or "2 blocks at a time" in centre.lab.run("why b").stdout + centre.site()["plan"]


def test_a_user_whose_own_jobs_fill_the_limit_gets_a_block_once_they_end(centre):
    centre.init("debug", poll_interval="1s")
    own = [centre.ask("sbatch", "--parsable", "-pdebug", "-o/dev/null", "--wrap=sleep 1000").strip() for _ in "ab"]
    centre.lab.run("submit --batch b -- true")
    wait_for(lambda: "beside your other batch jobs" in centre.lab.run("why b").stdout, "the explanation")
    assert centre.site()["health"] == "ok"
    centre.ask("scancel", *own)
    centre.lab.run("wait b")


def test_a_block_over_the_qos_limit_is_replaced_and_a_job_over_it_is_told_why(centre):
    centre.init("limited", max_block_time="2h", idle_timeout="1s", poll_interval="2s")
    said = centre.lab.run("check").stdout
    assert "max_block_time is 2h, and the queue limited allows 5m" in said and "a job ran" in said
    centre.lab.run("run --array 1-8 --time 4m -- true")
    assert "QOSMaxWallDurationPerJobLimit" in "".join(str(block["reason"]) for block in centre.blocks())
    failed = centre.lab.run("run --batch long --time 1h -- true", status=1)
    assert "allows blocks of at most 5m" in failed.stderr and centre.site()["health"] == "broken"
    centre.lab.run("cancel long")
    centre.lab.run("retry long --state cancelled --time 1m")
    centre.lab.run("wait long")


def test_blocks_are_brought_within_the_least_and_most_nodes(centre):
    centre.init("biology", without=["node_granularity", "max_block_nodes"], poll_interval="2s")
    centre.lab.run("run -- true")
    assert centre.queue("%D") == ["2"]


def test_check_tries_the_largest_block_without_submitting_it(centre):
    centre.init("main", max_nodes=9)
    assert "a block of 9 nodes for 24h would be refused" in centre.lab.run("check").stdout


def test_the_submitters_sbatch_variables_choose_the_account_and_the_queue(centre):
    lab = centre.lab
    centre.init("main", without=["queue"], poll_interval="2s")
    shell = lab.env | {"SBATCH_ACCOUNT": "biology", "SBATCH_PARTITION": "whole", "SBATCH_JOB_NAME": "other"}
    lab.run("submit --batch b -- sh -c", f"{lab.until('never')}", env=shell)
    lab.wait_until("b", running=1)
    lab.run("status")
    assert centre.queue("%a/%P") == ["biology/whole"] and lab.reader.sites()["cluster"].submit_env
    said = lab.run("run -- printenv SLURM_JOB_ACCOUNT")
    assert said.stdout == "physics\n" and "also for the unfinished batch b" in said.stderr


def test_no_two_polls_are_closer_than_the_least_interval(centre):
    lab = centre.lab
    lab.run("down")
    centre.command("squeue", 'echo "$EPOCHREALTIME" >>"$lab/polls"; exec /usr/bin/env PATH="${PATH#*:}" squeue "$@"')
    centre.init("main", min_poll_interval="3s", poll_interval="1s", min_block_time="20m")
    lab.run("run --array 1-4 --time 10s -- sleep 3")
    assert centre.queue("%l") == ["20:00"]
    wait_for(lambda: len(lab.lines("polls")) >= 4)
    assert all(later - earlier > 2.9 for earlier, later in itertools.pairwise(map(float, lab.lines("polls"))))
