"""Reading what jobs gave back."""

import csv
import json
import subprocess
import sys


def test_results_become_json_and_columns_and_a_bad_one_fails_its_job(lab):
    values = [
        '{"loss": 0.5, "state": "=1+1", "deep": [1]}',
        '{"loss": 10}',
        "7",
        "",
        "{'a': 1}",
        "NaN",
        "[" * 5000,
        '"\udcff"',
    ]
    for number, value in enumerate([*values, json.dumps("x" * 65534), json.dumps("x" * 65535)], 1):
        lab.write(str(number), value.encode(errors="surrogateescape"))
    script = "echo first; printf '10%%\\r{index} last\\n\\n'; ! test -e {index} || cp {index} $PILOTQ_RESULT"
    lab.run("run -q --batch b --array 1-11 --time 1m -- sh -c", script, status=1)
    rows = lab.rows("jobs b --last-line")
    assert [row["name"] for row in rows if row["state"] == "done"] == ["1", "2", "3", "9", "11"]
    assert all("$PILOTQ_RESULT" in row["reason"] for row in rows if row["state"] == "failed")
    assert "larger than 64 KiB" in rows[9]["reason"] and len(rows[8]["result"]) == 65534 and rows[10]["result"] is None
    assert {"result": {"loss": 10}, "params": {"index": "2"}, "time": 60, "last_line": "2 last"}.items() <= rows[
        1
    ].items()
    table = list(csv.DictReader(lab.run("jobs b --csv --name [1-3] --sort -loss").stdout.splitlines()))
    cells = [[row[column] for column in ("index", "loss", "result_state", "deep", "result")] for row in table]
    assert cells == [["2", "10", "", "", ""], ["1", "0.5", "'=1+1", "[1]", ""], ["3", "", "", "", "7"]]
    assert [row["name"] for row in lab.rows("jobs b --where loss=0.50")] == ["1"]
    assert "did you mean 'loss'?" in lab.run("jobs b --sort los", status=2).stderr
    assert "loss=10" in lab.run("jobs b/2").stdout
    shown = lab.run("status b/2").stdout
    assert all(
        f"  {line}" in shown
        for line in ("result: loss=10", "params: index=2", "time: 1m", "last_line: 2 last", "elapsed:")
    )
    assert not list(lab.home.rglob("result-*"))


def test_logs_by_attempt_with_tags_and_both_streams(lab):
    script = "echo out $PILOTQ_ATTEMPT; sleep 0.2; printf err >&2; test $PILOTQ_ATTEMPT = {index}"
    lab.run("run -q --batch b --array 1-2 --retries 1 -- sh -c", script)
    assert lab.run("logs b --tag --both").stdout == "1\tout 1\n1\terr\n2\tout 2\n2\terr\n"
    assert lab.run("logs b --attempt 1").stdout == "out 1\nout 1\n"
    assert lab.run("logs b/2 --attempt 1 --stderr").stdout == "err"
    assert "has had 2 attempts" in lab.run("logs b/2 --attempt 3", status=2).stderr


def test_what_python_prints_is_followed_as_it_happens_and_a_running_job_has_an_elapsed_time(lab):
    lab.env.pop("PYTHONUNBUFFERED", None)
    lab.run("submit --batch b --", sys.executable, "-c", "import time; print('early'); time.sleep(987)")
    follower = lab.start("logs -f b/1 --tag", stdout=subprocess.PIPE)
    assert follower.stdout.readline() == "1\tearly\n"
    assert lab.rows("jobs b --sort elapsed")[0]["elapsed"] > 0
