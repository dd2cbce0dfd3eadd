"""Cores, memory, GPUs, priority and time on one agent, and what becomes of a job's processes and output."""

import os
import sys

import psutil
import pytest

from support.basics import wait_for

HOG = "import time; data = bytearray(b'x') * (300 << 20); time.sleep(100)"


def overlap(jobs, cores):
    """The most cores in use at once, from the stamps that the jobs wrote."""
    changes = sorted((int(time), int(sign) * cores[name]) for time, sign, name in map(str.split, jobs))
    return max(sum(change for _, change in changes[: end + 1]) for end in range(len(changes)))


def stamped(name, work="sleep 0.1", **fields):
    stamp = "echo $(date +%s%N) {} " + f"{name} >> stamps"
    return {"name": name, "command": f"{stamp.format(1)}; {work}; {stamp.format(-1)}", **fields}


def test_jobs_of_mixed_widths_fill_a_node_and_never_overfill_it(lab):
    lab.local(cores=8)
    cores = {f"j{n}": (1, 2, 4, 8, 1, 1)[n % 6] for n in range(48)}
    lab.run("run", lab.jsonl(stamped(name, cores=count) for name, count in cores.items()))
    assert len(lab.lines("stamps")) == 96
    assert overlap(lab.lines("stamps"), cores) == 8


def test_memory_bounds_how_many_jobs_share_a_node(lab):
    lab.local(cores=8, memory_per_node="3G")
    lab.run("run", lab.jsonl(stamped(f"j{n}", "sleep 0.3", memory="1G") for n in range(9)))
    assert overlap(lab.lines("stamps"), {f"j{n}": 1 for n in range(9)}) == 3


def test_a_stream_of_small_jobs_does_not_starve_a_wide_one(lab):
    lab.run("submit --batch small --array 1-5000 -- sh -c", "sleep 0.$((RANDOM % 3 + 1))")
    lab.wait_until("small", running=4)
    lab.run("run --cores 4 -- true")
    assert lab.reader.batch("small").unfinished > 4500


def test_higher_priority_goes_first(lab):
    lab.local(cores=1)
    lab.run("submit --batch blocker -- sh -c", lab.until())
    lab.wait_until("blocker", running=1)
    jobs = [{"command": f"echo {priority} >> order", "priority": priority} for priority in (-5, 0, 5, 0, -5, 5)]
    lab.run("submit --batch b", lab.jsonl(jobs))
    lab.wait_until("b", queued=6)
    lab.open()
    lab.run("wait b")
    assert lab.lines("order") == ["5", "5", "0", "0", "-5", "-5"]


def test_each_job_gets_gpus_of_its_own_from_those_of_the_block(lab):
    lab.local(gpus_per_node=4, env={"CUDA_VISIBLE_DEVICES": "4,5,6,7"})
    report = "echo $PILOTQ_JOB=$CUDA_VISIBLE_DEVICES >> devices; " + lab.until()
    lab.run("submit --batch b", lab.jsonl({"command": report, "gpus": count} for count in (1, 1, 2, 0)))
    wait_for(lambda: len(lab.lines("devices")) == 4, "all four to run together")
    devices = [[*filter(None, line.partition("=")[2].split(","))] for line in sorted(lab.lines("devices"))]
    assert [len(each) for each in devices] == [1, 1, 2, 0]
    assert sorted(device for each in devices for device in each) == ["4", "5", "6", "7"]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs a machine that is larger than the mask")
def test_an_agent_offers_only_the_cores_of_its_affinity_mask(lab):
    lab.configure(mine={"lrm": "manual", "cores_per_node": 8})
    core = max(os.sched_getaffinity(0))
    work = "grep Cpus_allowed_list /proc/self/status >> masks; sleep 0.1"
    lab.run("submit --batch b", lab.jsonl(stamped(f"j{n}", work) for n in range(4)))
    lab.start("agent --site mine", preexec_fn=lambda: os.sched_setaffinity(0, {core}))
    lab.run("wait b")
    assert lab.json("status")["sites"]["mine"]["cores"] == 1
    assert overlap(lab.lines("stamps"), {f"j{n}": 1 for n in range(4)}) == 1
    assert {line.split()[1] for line in lab.lines("masks")} == {str(core)}


def test_limits_stop_only_the_job_that_passed_them(lab):
    jobs = [
        {"name": "hog", "command": [sys.executable, "-c", HOG], "memory": "100M"},
        {"name": "slow", "command": "trap '' TERM; sleep 100", "timeout": 0.5},
        {"name": "modest", "command": lab.until(), "memory": "100M", "time": 0.1},
    ]
    lab.run("submit --batch b", lab.jsonl(jobs))
    lab.wait_until("b", failed=2, running=1)
    lab.open()
    lab.run("wait b/modest")
    found = lab.jobs("b")
    assert "more than its memory of 100M" in found["hog"]["reason"]
    assert found["hog"]["max_rss"] > 100 << 20
    assert "timeout" in found["slow"]["reason"]


def test_a_cancelled_jobs_whole_tree_is_gone_before_its_core_is_reused(lab):
    lab.local(cores=1)
    tree = "sleep 1000 & echo $! >> pids; (setsid sh -c 'trap \"\" TERM; echo $$ >> pids; sleep 1000' &); wait"
    lab.run(
        "submit --batch b",
        lab.jsonl([{"command": tree}, {"command": "for p in $(<pids); do ! kill -0 $p || exit 9; done"}]),
    )
    wait_for(lambda: len(lab.lines("pids")) == 2)
    lab.run("cancel b/1")
    lab.run("wait b/2")
    assert not lab.processes("sleep 1000")


def test_what_a_job_leaves_in_the_background_ends_with_it(lab):
    lab.run("run -- sh -c", "sleep 1000 & setsid sleep 1000 & sleep 0.2")
    assert not lab.processes("sleep 1000")


def test_endless_output_is_cut_and_marked_while_other_jobs_go_on(lab):
    lab.local(max_output="1M")
    lab.run("submit --batch flood -- sh -c", "yes error | head -c 1000000000 >&2; " + lab.until())
    lab.wait_until("flood", running=1)
    assert lab.run("run -- echo fine").stdout == "fine\n"
    lab.open()
    lab.run("wait flood")
    kept = lab.run("logs flood/1 --stderr").stdout
    assert kept.startswith("error\n") and "output was cut here" in kept[-100:] and len(kept) < 1.01 * (1 << 20)
    (agent,) = lab.agents()
    assert agent.memory_info().rss < 100 << 20


def test_many_jobs_make_few_files_and_forget_frees_their_state(lab):
    lab.local(cores=8)
    assert len(lab.run("run --batch b --array 1-10000 -- echo {index}").stdout.split()) == 10000
    assert len([*lab.home.rglob("*"), *lab.dir.rglob("*")]) < 40
    (agent,) = lab.agents()
    lab.run("down")
    assert not psutil.pid_exists(agent.pid) or agent.status() == psutil.STATUS_ZOMBIE
    lab.run("forget b")
    assert len(lab.reader.store.redis.keys(f"{lab.namespace}:*")) < 30
    assert not list(lab.home.glob("sites/local/logs/*"))
    assert sum(lab.reader.counts().values()) == 0


def test_streams_go_to_and_come_from_files(lab):
    lab.write("in/a b.txt", "hello\n")
    streams = "--stdin {path} --stdout out/{name}.{attempt} --stderr out/{batch}.err"
    lab.run(f"run --batch b --files in/*.txt --name {{stem}} {streams} -- sh -c", "tr a-z A-Z; echo oops >&2")
    assert (lab.lines("out/a b.1"), lab.lines("out/b.err")) == (["HELLO"], ["oops"])
    assert lab.run("logs", "b/a b").stdout == "HELLO\n"
    assert "absent.txt" in lab.run("run --stdin absent.txt -- cat", status=1).stderr
