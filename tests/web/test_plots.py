"""Plots place every value where it belongs, and the time used counts only what the batch had."""

import random

import numpy as np
import pytest

from pilotq.client.inspect.jobs import columns
from pilotq.client.inspect.jobs.search import JobSearch
from pilotq.client.inspect.jobs.selection import Selection
from pilotq.client.inspect.jobs.sweep import SweepJob, columns_of
from pilotq.model.records import BatchRecord, BlockRecord, JobRecord
from pilotq.web.pictures.runs import Outcome, Runs
from pilotq.web.pictures.scales import GREY, colours_for, scale_for
from pilotq.web.time_used import time_used, working_spans


@pytest.mark.parametrize(
    ("values", "labels", "is_log"),
    [
        (["0.001", "1e-1", 0.01], ["0.001", "0.01", "0.1"], True),
        ([0, 1000], ["0", "200", "400", "600", "800", "1000"], False),
        (["1", "2"], ["1", "2"], False),
        ([7, 7], ["7"], False),
        (["s10", "s2", True], ["s2", "s10", "true"], False),
        (["none", 10, 9], ["9", "10", "none"], False),
        ([1000001, 1000002], ["1000001", "1000002"], False),
        ([], [], False),
    ],
)
def test_ticks(values, labels, is_log):
    scale = scale_for(values)
    assert ([label for _, label in scale.ticks], scale.is_log) == (labels, is_log)


def test_any_values_stay_in_order_and_within_the_plot():
    rng = random.Random(1)
    odd = [0, -0.0, 5e-324, 1e-300, 1.7e308, -1.7e308, 10**400, 1, 1 + 2**-52, "nan", "", None, [1], {}, False]
    for _ in range(300):
        numbers = [rng.uniform(rng.choice((-1, 0)), 1) * 10 ** rng.randint(-9, 9) for _ in range(rng.randint(0, 20))]
        values = numbers + rng.sample(odd, rng.randint(0, 3))
        scale, colours = scale_for(values), colours_for(values)
        assert all(0 <= at <= 1 for at in map(scale.place, values) if at is not None), values
        places = list(map(scale.place, sorted(numbers)))
        assert places == sorted(places), values
        assert all(colours.of(value).startswith("#") for value in values)


def test_only_the_commonest_of_many_names_get_a_colour():
    colours = colours_for([*"abcdefghi", *"bcdefghi"])
    assert colours.of("a") == GREY and colours.legend[-1] == (GREY, "other")
    assert len(set(map(colours.of, "abcdefghi"))) == 9


def test_a_column_sorts_by_the_values_that_it_shows():
    spec = '{"params": [["x", "1"], ["host", "2"], ["-v", "3"]]}'
    fields = {"state": "done", "host": "node", "spec": spec, "result": '{"x": 4, "ran": 5}', "progress": '{"e": 6}'}
    jobs = [JobRecord("b/1", fields), JobRecord("b/2", {"state": "done", "host": "node", "spec": "{}", "result": "7"})]
    rows = list(map(SweepJob.of, jobs))
    params, results = columns_of(rows)
    assert [one.key for one in results] == ["e", "result.x", "result.ran", "result"]
    for job, row in zip(jobs, rows, strict=True):
        for one in (*params, *results[:-1]):
            quick = columns.column(one.key)
            value = quick.value(0, job.id, *map(job.fields.get, quick.fields))
            assert value == columns.value_in(job.to_json(), one.key)
            assert columns.as_text(value) == columns.as_text(one.value(row))


def test_a_sample_has_the_ends_of_the_list(played):
    session, add, _ = played
    add("many", [{"name": f"j{n}"} for n in range(300)])
    search, batch = JobSearch(session.reader), session.batch("many")
    for query, order in ((Selection(), range(300)), (Selection(sort=("-job.name",)), range(299, -1, -1))):
        ids = search.sample(batch, search.page(batch, query, 1, 60).names, 100)
        assert len(set(ids)) == 100
        assert [*ids[:50], ids[-1]] == [f"many/j{n}" for n in (*order[:50], order[-1])]


@pytest.mark.parametrize(
    ("rows", "rests", "end", "shares"),
    [
        ([(0, 10, 2, Outcome.DONE, 0)], "", 10, {"core": 0.5}),
        ([(0, 10, 2, Outcome.FAILED, 0), (90, 100, 2, Outcome.DONE, 0)], "10 90\n", 100, {"core": 0.5}),
        ([(0, 10, 1, Outcome.DONE, 1), (0, 50, 2, Outcome.OTHER, 0)], "", 10, {"core": 0.75, "gpu": 0.5}),
        ([(0, 10, 4, Outcome.OTHER, 0)], "", 10, {}),
    ],
)
def test_time_used(rows, rests, end, shares):
    fields = {"site": "s", "started": "0", "nodes": "1", "cores_per_node": "4", "gpus_per_node": "2"}
    runs = Runs(np.array([(*row[:2], 0, *row[2:]) for row in rows], float), [("b", "n")], None)
    spans = working_spans(BatchRecord("x", {"created": "0", "rests": rests}), end)
    assert time_used(runs, [BlockRecord("b", fields)], spans) == pytest.approx(shares)
