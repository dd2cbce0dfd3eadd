"""What becomes of a job that is submitted again."""

import json

import pytest

from pilotq.ledger.submitting.comparing import Differences, OnChange, Verdict, differences, verdict

NOTHING, COMMAND, MEMORY = Differences([], []), Differences(["command"], []), Differences([], ["memory"])


@pytest.mark.parametrize(
    ("state", "found", "is_stale", "refuse", "update", "keep_stale", "catch_up"),
    [
        ("done", NOTHING, False, "KEEP", "REFRESH", "KEEP", "KEEP"),
        ("done", NOTHING, True, "REFUSE", "RERUN", "KEEP", "RERUN"),
        ("running", NOTHING, True, "REFUSE", "RERUN", "KEEP", "RERUN"),
        ("failed", NOTHING, True, "KEEP", "RERUN", "KEEP", "RERUN"),
        ("failed", NOTHING, False, "KEEP", "REFRESH", "KEEP", "KEEP"),
        ("done", MEMORY, False, "REFUSE", "REFRESH", "KEEP", "REFUSE"),
        ("failed", MEMORY, False, "REFUSE", "RERUN", "RERUN", "REFUSE"),
        ("ready", MEMORY, False, "REFUSE", "REFRESH", "REFRESH", "REFUSE"),
        ("done", COMMAND, False, "REFUSE", "REPLACE", "KEEP", "REFUSE"),
        ("ready", COMMAND, False, "REFUSE", "REPLACE", "REPLACE", "REFUSE"),
    ],
)
def test_the_verdict(state, found, is_stale, refuse, update, keep_stale, catch_up):
    verdicts = [verdict(on_change, state, found, is_stale=is_stale) for on_change in OnChange]
    assert verdicts == [Verdict[name] for name in (refuse, update, keep_stale, catch_up)]


def script(text):
    return {"script": {"text": text, "variables": {}}}


@pytest.mark.parametrize(
    ("old", "new", "override", "found"),
    [
        ({"memory": 1, "env": {"A": "1"}}, {"time": 1}, None, (["env"], ["memory", "time"])),
        ({"memory": 1}, {"memory": 2}, {"memory": 2}, ([], [])),
        ({"params": [["note", "a"]]}, {"params": [["note", "b"]]}, None, ([], [])),
        (script("#SBATCH -t 1\nx\n"), script("#SBATCH -t 2\nx\n"), None, ([], ["directive"])),
        (script("#SBATCH -t 1\nx\n"), script("#SBATCH -t 1\ny\n"), None, (["script"], [])),
    ],
)
def test_the_differences(old, new, override, found):
    assert differences(json.dumps(old), json.dumps(new), override and json.dumps(override)) == found
