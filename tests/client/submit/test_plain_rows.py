"""The quick way through a sweep gives the same jobs as the full one."""

import csv
from random import Random

import pytest

from pilotq.client.submit.sources import sweeps
from pilotq.config.errors import BadInput
from pilotq.ledger.spool import PlainJob

FIELDS = {"command": ["sh", "-c", "echo {a} '{b}' {{x}} \"é\" {index}"], "name": "{a}-{index}", "env": {"B": "{b}"}}


def table(folder, rows):
    with open(folder / "t.csv", "w", newline="") as file:
        csv.writer(file).writerows([("a", "b"), *rows])
    return str(folder / "t.csv")


def each(path, fields):
    return sweeps.sweep_jobs("each", path, (), fields, print)


@pytest.mark.parametrize("odd", ["", "a b", "$(x)", "{0}", 'q"', "é", "\\"])
def test_the_jobs_are_the_same(tmp_path, monkeypatch, odd):
    rng = Random(odd)
    rows = [[f"s{number}", rng.choice(("x/y.fa", "-1", "007"))] for number in range(350)]
    rows[rng.randrange(100, 200)][1] = odd
    quick = list(each(path := table(tmp_path, rows), FIELDS))
    assert sum(isinstance(job, PlainJob) for job in quick) == 150
    monkeypatch.setattr(sweeps, "_PAGE", 1000)
    full = [(job.spec | {"params": [*map(list, job.spec["params"])]}, job.origin) for job in each(path, FIELDS)]
    assert [(job.spec | {"params": [*map(list, job.spec["params"])]}, job.origin) for job in quick] == full


def test_a_name_that_is_too_long_is_refused_in_a_late_row_too(tmp_path):
    with pytest.raises(BadInput, match="line 152: name"):
        list(each(table(tmp_path, [["s", "1"]] * 150 + [["s" * 300, "1"]]), FIELDS))
