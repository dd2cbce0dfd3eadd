"""Living with a batch: failures, retries, pauses, logs and exports."""

import csv
import io
import re
import shlex
import subprocess
import sys

from support.basics import wait_for
from support.lab import PILOTQ

ANALYSE = """
import sys, time
if sys.argv[1] == "corrupt":
    sys.exit(f"can't parse sample {sys.argv[2]}")
data = bytearray(b"x") * (200 << 20)
time.sleep(1.5)
"""


def test_why_groups_failures_and_its_advice_reruns_only_those_with_more_memory(lab):
    kinds = {7: "large", 8: "corrupt", 21: "large", 33: "corrupt", 34: "corrupt"}
    rows = "".join(f'{n:03};{kinds.get(n, "small")};"=1+{n}"\r\n' for n in range(1, 41))
    lab.write("samples.csv", "\ufeffMy samples;;\r\n\r\nSample;Kind;Note\r\n" + rows)
    lab.write("analyse.py", ANALYSE)
    script = f"[ {{kind}} = small ] || {sys.executable} analyse.py {{kind}} {{sample}}"
    lab.run("run --batch b --each samples.csv --name {sample} --memory 100M -- sh -c", script, status=1)

    corrupt, large = lab.json("why b")["causes"]
    assert (corrupt["count"], corrupt["details"]) == (3, ["can't parse sample 008"])
    assert (large["count"], large["examples"]) == (2, ["b/007", "b/021"])
    advised = re.search(r"pilotq (retry .*) --memory", large["advice"])[1]
    assert "retrying 2 jobs" in lab.run(advised, "--memory", "1G").stderr
    lab.run("wait b", status=1)

    table = list(csv.DictReader(io.StringIO(lab.run("jobs b --csv").stdout)))
    assert [row["Sample"] for row in table if row["state"] == "failed"] == ["008", "033", "034"]
    assert [row["Sample"] for row in table if row["attempts"] == "2"] == ["007", "021"]
    assert table[0]["Note"] == "'=1+1"
    assert [job["name"] for job in lab.rows("jobs b --state failed")] == ["008", "033", "034"]


def test_values_stay_one_argument_and_never_reach_a_shell(lab):
    values = ["two words", "$(touch pwned)", "it's", 'say "hi"', "{value}", "007", "-n", "é;*"]
    with open(lab.dir / "t.csv", "w", newline="") as file:
        csv.writer(file).writerows([["value"], *([value] for value in values)])
    assert sorted(lab.run("run --each t.csv -- printf <%s>\\\\n {value}").stdout.splitlines()) == sorted(
        f"<{value}>" for value in values
    )
    script = """printf '<%s>\\n' {value} "{value}" '{value}' | uniq"""
    assert sorted(lab.run("run --each t.csv -- sh -c", script).stdout.splitlines()) == sorted(f"<{v}>" for v in values)
    assert not (lab.dir / "pwned").exists()


def test_retries_are_spent_on_a_jobs_own_failures(lab):
    jobs = [{"name": str(tries), "command": f"[ $PILOTQ_ATTEMPT = {tries} ]"} for tries in (3, 4)]
    lab.run("run --batch b --retries 2", lab.jsonl(jobs), status=1)
    assert [(job["state"], job["attempts"]) for job in lab.jobs("b").values()] == [("done", 3), ("failed", 3)]


def test_max_fails_pauses_a_batch_until_it_is_retried(lab):
    done = lab.run("run --batch b --max-fails 5 --array 1-1000 -- test -e mended", status=1)
    assert "paused, because its failures reached --max-fails 5" in done.stderr
    assert 5 <= lab.reader.batch("b").counts["failed"] < 20
    assert "pilotq retry b" in lab.run("why b").stdout
    assert "not finished" in lab.run("forget b", status=2).stderr
    lab.open("mended")
    lab.run("retry b")
    lab.run("wait b")


def test_logs_follows_a_running_job_to_its_end(lab):
    lab.run("submit --batch b -- sh -c", f"echo early; {lab.until()}; echo late")
    follower = lab.start("logs -f b/1", stdout=subprocess.PIPE)
    assert follower.stdout.readline() == "early\n"
    assert lab.run("logs b/1").stdout == "early\n"
    lab.open()
    assert (follower.stdout.read(), follower.wait()) == ("late\n", 0)


def test_usage_counts_busy_and_idle_hours(lab):
    lab.local(cores=4, gpus_per_node=2)
    lab.run("run --batch b --cores 2 --gpus 1 -- sleep 1")
    job = lab.jobs("b")["1"]
    hours, usage = (job["ended"] - job["started"]) / 3600, lab.json("usage b")
    for kind, share in (("core", 2), ("gpu", 1), ("node", 0.5)):
        assert abs(usage[f"{kind}_hours"]["busy"] - share * hours) < 5e-6
        assert usage[f"{kind}_hours"]["idle"] >= usage[f"{kind}_hours"]["busy"] - 5e-6
    assert "core-hours" in lab.run("usage").stdout
    assert "1 done" in lab.run("batches").stdout


def test_a_node_that_fails_every_job_is_set_aside_and_those_jobs_run_again(lab):
    lab.configure(mine={"lrm": "manual"})
    lab.run("up")
    for node in ("good", "bad"):
        allocation = {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "good,bad", "SLURMD_NODENAME": node}
        lab.start("agent --site mine --cores 2 --walltime 1h", env=lab.env | allocation)
    wait_for(lambda: len(lab.reader.agents()) == 2)
    lab.run("run --batch b --array 1-100 -- sh -c", "[ $SLURMD_NODENAME = good ] && sleep 0.03")
    assert {job["host"] for job in lab.jobs("b").values()} == {"good"}
    assert "it failed every job" in lab.json("status")["sites"]["mine"]["nodes_aside"]["bad"]


def test_logs_of_a_batch_come_in_the_order_submitted(lab):
    lab.run("run -q --batch b --array 1-3 -- sh -c", "sleep 0.$((4 - {index})); echo {index}")
    assert lab.run("logs b").stdout == "1\n2\n3\n"


def test_why_names_what_a_skipped_job_ran_after(lab):
    lab.run("run --batch first -- false", status=1)
    lab.run("run --batch second --after first -- true", status=1)
    said = lab.run("why second").stdout
    assert "second/1: it runs after a job of batch first" in said and "pilotq retry first" in said
    lab.run("forget first")
    assert "first has been forgotten" in lab.run("why second/1").stdout


def test_a_merge_that_has_started_runs_again_when_a_job_adds_a_part(lab):
    urls = [f"{name}={value}" for name, value in lab.env.items() if name.endswith("_URL") and "PILOTQ" in name]
    add = f"{shlex.join(['env', *urls, *PILOTQ])} submit --batch b --name part-2 -- touch part2"
    lab.run("submit --batch b --name part-1 -- touch part1")
    lab.run("submit --batch b --name adds -- sh -c", f"{lab.until()}; {add}")
    lab.run("submit --batch b --name merge --after part-* -- sh -c", "echo part?")
    lab.wait_until("b", done=2)
    lab.open()
    lab.run("wait b")
    assert lab.run("logs b/merge").stdout == "part1 part2\n"


def test_nothing_goes_on_while_a_cancelled_job_still_runs(lab):
    lab.run("submit --batch b --name slow -- bash -c", f"trap '' TERM; touch up; {lab.until()}; touch over")
    lab.run("submit --batch b --name skipped --after slow -- true")
    lab.run("submit --batch b --name last --after-any skipped -- test -e over")
    wait_for((lab.dir / "up").exists)
    (agent,) = lab.agents()
    agent.suspend()  # It would kill the job after a few seconds.
    lab.run("cancel b/slow")
    lab.run("wait b/slow --timeout 0.3s", status=124)
    assert lab.jobs("b")["skipped"]["state"] == "waiting"
    lab.open()
    wait_for((lab.dir / "over").exists)
    agent.resume()
    lab.run("wait b/last")
