"""Divides a spooled submission into stages, from which the planner sees what will become ready, and when."""

import sqlite3
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator

from ....model.stage import MOST_STAGES, Stage
from .names import is_glob

_EXACT_HEIGHTS, _MOST_GLOBS, _MOST_PASSES, _MOST_OUTSIDE = 16, 64, 6, 8


def mark_stages(database: sqlite3.Connection, batch: str, size: int) -> dict[str, Stage]:
    """Replaces each job's program in the column `stage` by its stage's id, and returns the stages.

    An entry of `Stage.after` that is no stage's id starts with a slash, and is the name of a job or a batch outside.
    """
    _list_edges(database, batch)
    heights, waits = _heights(database, size), bytearray(size + 1)
    for (child,) in database.execute("select distinct child from link"):
        waits[child] = 1
    keys = {
        (program, _rounded(heights[row]), waits[row])
        for row, program in database.execute("select rowid, stage from job")
    }
    by_program = len(keys) <= MOST_STAGES

    def stage_id(row: int, program: str) -> str:
        return f"{program if by_program else ''}@{_rounded(heights[row])}{'+' * waits[row]}"

    database.create_function("stage_id", 2, stage_id, deterministic=True)
    database.create_function("height", 1, heights.__getitem__, deterministic=True)
    database.execute("update job set stage = stage_id(rowid, stage)")
    widths, tallest, after = Counter[str](), Counter[str](), defaultdict[str, set[str]](set)
    for stage, height, jobs in database.execute("select stage, height(rowid), count(*) from job group by 1, 2"):
        widths[stage], tallest[stage] = max(widths[stage], jobs), _rounded(height)
    for child, parent in _stage_edges(database):
        if child != parent and (len(after[child]) < _MOST_OUTSIDE or not parent.startswith("/")):
            after[child].add(parent)
    return {
        stage: Stage(stage, stage.partition("@")[0], tallest[stage], width, tuple(sorted(after[stage])))
        for stage, width in widths.items()
    }


def _list_edges(database: sqlite3.Connection, batch: str) -> None:
    """A glob stands for the jobs that it matches above the first job that has it."""
    own = f"{batch}/"
    database.execute("create table edge (child integer, parent integer)")
    database.execute(
        "insert into edge select child, job.rowid from link join job on name = substr(parent, ?)", [len(own) + 1]
    )
    unresolved = "select mention, min(child) from link where parent is null group by 1 limit ?"
    for mention, child in database.execute(unresolved, [_MOST_GLOBS]).fetchall():
        if is_glob(mention):
            glob = mention.removeprefix(own).replace("[!", "[^")
            database.execute(
                "insert into edge select ?1, rowid from job where rowid < ?1 and name glob ?2", [child, glob]
            )


def _heights(database: sqlite3.Connection, size: int) -> "array[int]":
    """One pass is exact if parents come before their children. Otherwise a few are close enough for a forecast."""
    heights = array("I", bytes(4 * (size + 1)))
    is_in_order = not database.execute("select 1 from edge where parent > child").fetchone()
    for number in range(1 if is_in_order else _MOST_PASSES):
        for child, parent in database.execute(f"select * from edge order by child {'asc' if number % 2 else 'desc'}"):
            heights[parent] = max(heights[parent], heights[child] + 1)
    return heights


def _rounded(height: int) -> int:
    return height if height <= _EXACT_HEIGHTS else 1 << (height - 1).bit_length()


def _stage_edges(database: sqlite3.Connection) -> Iterator[tuple[str, str]]:
    yield from database.execute(
        "select distinct one.stage, other.stage from edge "
        "join job one on one.rowid = child join job other on other.rowid = edge.parent"
    )
    outside = "select distinct stage, mention from link join job on job.rowid = child where parent is null"
    yield from ((stage, "/" + mention.partition("/")[0]) for stage, mention in database.execute(outside))
