"""The block picture says what happened."""

import itertools
import random
import threading

import numpy as np
import pytest

from pilotq.client.control import changing
from pilotq.client.inspect.jobs.selection import Selection
from pilotq.client.inspect.status.dashboard import within_capacity
from pilotq.config.errors import Unreachable
from pilotq.ledger.history import History
from pilotq.model.records import BlockRecord
from pilotq.web.batch_history import BatchHistoryReader
from pilotq.web.live_history import LiveHistory
from pilotq.web.pictures import filling
from pilotq.web.pictures.layout import lay_out
from pilotq.web.pictures.picture import Scene, draw_blocks
from pilotq.web.pictures.runs import Outcome, RunLog, Runs
from support.basics import wait_for


def block(name, submitted=0, started=1, ended=100, nodes=1, cores=4):
    fields = {"site": "s", "state": "ended", "submitted": submitted, "started": started, "ended": ended}
    return BlockRecord(name, {key: str(n) for key, n in (fields | {"nodes": nodes, "cores_per_node": cores}).items()})


def runs_on_one_node(*rows):
    """Each is a start, an end, cores and an outcome."""
    table = np.array([(started, ended, 0, cores, outcome) for started, ended, cores, outcome in rows], float)
    return lay_out([block("b")], {"b": ["n"]}, (), 100), Runs(table, [("b", "n")], None)


def overlap(one, other):
    return all(max(a[0], b[0]) < min(a[1], b[1]) - 1e-6 for a, b in ((one[:2], other[:2]), (one[2:], other[2:])))


def test_each_run_is_as_tall_as_its_cores_and_covers_no_other():
    rng, free_at, rows = random.Random(1), [1.0] * 4, []
    for _ in range(80):
        cores = rng.choice((1, 1, 2, 3))
        free_at.sort()
        rows.append((free_at[cores - 1], free_at[cores - 1] + rng.uniform(0.2, 2), cores, Outcome.DONE))
        free_at[:cores] = [rows[-1][1]] * cores
    layout, runs = runs_on_one_node(*rows)
    boxes = list(filling.boxes(layout, runs))
    heights = np.bincount([number for number, _ in boxes], [box.bottom - box.top for _, box in boxes])
    assert heights == pytest.approx(runs.rows[:, 3] * layout.row_height / 4)
    assert not any(overlap(one, other) for (_, one), (_, other) in itertools.combinations(boxes, 2))


def test_pixels_show_the_busy_share_and_never_lose_a_failure():
    layout, runs = runs_on_one_node((0, 50, 3, Outcome.DONE), (70.2, 70.201, 1, Outcome.FAILED))
    image = filling.pixels(layout, runs, 0, 100, 100)
    assert (image[:, :50] == Outcome.DONE).mean() == 0.75
    assert np.argwhere(image[:, 50:] != filling.IDLE).tolist() == [[0, 20], [1, 20]]
    assert image[0, 70] == Outcome.FAILED


def test_many_blocks_share_rows_without_covering_each_other():
    rng = random.Random(1)
    blocks = [block(f"b{n}", n, n + 1, n + rng.uniform(2, 9), rng.randint(1, 5)) for n in range(200)]
    layout = lay_out(blocks, {}, (), 300)
    spans = [(band.submitted, band.ended, band.first_row, band.first_row + band.rows) for band in layout.bands]
    assert not any(overlap(*pair) for pair in itertools.combinations(spans, 2))
    assert len(layout.row_tops) < 60


@pytest.mark.slow
def test_the_picture_of_the_most_blocks_that_the_ledger_keeps_stays_small():
    rng, count = np.random.default_rng(1), 200_000
    blocks = [block(f"b{n}", n, n + 5, n + 200, nodes=10) for n in range(10_000)]
    places = [(one.id, f"n{node}") for one in blocks for node in range(3)]
    place = rng.integers(len(places), size=count)
    started = place // 3 + rng.uniform(5, 150, count)
    rows = np.column_stack([started, started + 20, place, np.full(count, 4), rng.integers(5, size=count)])
    picture = draw_blocks(Scene(0, 10_200, 10_200, blocks, (), Runs(rows, places, None)), lambda *_: None)
    assert picture.nodes_per_row > 1 and "<image" in picture.svg
    assert len(picture.svg) < 4e6


def test_every_run_is_counted_once_however_it_is_read(played):
    session, add, end = played
    add("b", 3000)
    end("b", per_call=10, failing=0.05, requeued=0.05)
    reader, history = session.reader, History(session.store)
    early = RunLog(history, "b")
    assert not early.catch_up(deadline=0) and 0 < early.jobs_read < 3000
    early.catch_up()
    failed = reader.failed_jobs("b", 3000)
    changing.retry(session, session.batch("b"), Selection(), {})
    end("b", failing=0)
    for log in (early, RunLog(history, "b")):
        log.catch_up()
        counts = np.bincount(log.runs(0).rows[:, 4].astype(int))
        assert counts[Outcome.DONE] == 3000
        assert counts[Outcome.FAILED] == len(failed) > 0
        assert counts[Outcome.REQUEUED] == reader.batch("b").number("requeues") > 0


def test_cores_that_another_batch_used_do_not_look_idle(played):
    session, add, end = played
    add("mine", 20)
    add("theirs", 20)
    end("theirs", failing=0, requeued=0)
    end("mine", failing=0, requeued=0)
    history_reader, mine = BatchHistoryReader(session.reader), session.batch("mine")
    history_reader.catch_up(mine)
    svg = history_reader.batch_history(mine, lambda *_: None).picture.svg
    assert (svg.count("\ndone, "), svg.count("\nanother batch, ")) == (20, 20)


def test_a_done_job_that_runs_again_is_drawn_twice_and_a_forgotten_one_not_at_all(played):
    session, add, end = played
    add("again", 5)
    end("again", failing=0, requeued=0)
    history_reader = BatchHistoryReader(session.reader)

    def boxes():
        history_reader.catch_up(session.batch("again"))
        svg = history_reader.batch_history(session.batch("again"), lambda *_: None).picture.svg
        return [svg.count(f"again/{name}\ndone, ") for name in "12345"]

    assert boxes() == [1, 1, 1, 1, 1]
    changing.retry(session, session.batch("again"), Selection(states=["done"], names=["2"]), {})
    end("again", failing=0, requeued=0)
    changing.forget_jobs(session, session.batch("again"), Selection(names=["4"]))
    assert boxes() == [1, 2, 1, 0, 1]


def test_a_slow_drawing_holds_up_no_page_and_the_last_one_shows_its_age(played, monkeypatch):
    session, add, _ = played
    add("slow", 5)
    live, released = LiveHistory(session.reader), threading.Event()

    def latest():
        return live.latest(session.batch("slow"), lambda *_: None)

    def stuck(*_):
        released.wait(60)
        raise Unreachable("Redis has gone")

    first = wait_for(lambda: latest().history)
    monkeypatch.setattr(BatchHistoryReader, "batch_history", stuck)
    changing.cancel(session, session.batch("slow"))
    shown = latest()
    assert shown.history is first and shown.age >= 0.5
    released.set()
    with pytest.raises(Unreachable):
        wait_for(lambda: not latest())
    monkeypatch.undo()
    wait_for(lambda: latest().history is not first and latest().age == 0, "the final drawing")


def test_the_chart_has_no_more_busy_cores_than_there_were():
    blocks = [block("two nodes", started=1, ended=50, nodes=2), block("one node", started=20, ended=100)]
    samples = {
        10: (8, 13),  # The results of five jobs are held back, and the next jobs have started.
        30: (4, 9),  # The larger block is draining, so it offers nothing.
        60: (4, 7),
        70: (4, 1),
    }
    corrected = within_capacity([(at, {"cores": n, "busy_cores": busy}) for at, (n, busy) in samples.items()], blocks)
    assert [(sample["cores"], sample["busy_cores"]) for _, sample in corrected] == [(8, 8), (9, 9), (4, 4), (4, 1)]
