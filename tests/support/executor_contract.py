"""Prints what an executor does in many situations. Its argument says which executor."""

import concurrent.futures
import dataclasses
import enum
import functools
import itertools
import json
import os
import sys
import time
from pathlib import Path

MISSING = object()
model, state, calls = None, {}, 0
nodes = [type("Node", (), {})() for _ in range(2)]
positions = {node: number for number, node in enumerate(nodes)}


@dataclasses.dataclass
class Point:
    x: int

    @functools.cached_property
    def twice(self):
        return double(self.x)


class Colour(enum.Enum):
    RED = 1


class Mine(Exception):
    pass


def double(x):
    return 2 * x


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def load(name):
    global model
    model, state["name"] = f"model {name}", name
    os.environ["LOADED"] = name


def use():
    return model, state.get("name"), os.environ.get("LOADED")


def count():
    global calls
    calls += 1
    return calls


def first_node():
    return len(nodes)


def position(default=MISSING):
    return positions[nodes[1]], default is MISSING


def moved(point, colour):
    return Point(point.twice), colour is Colour.RED


def fail(x):
    if x == 3:
        raise Mine(x)
    return x


def grow(items):
    items.append(1)
    return len(items)


def span(_):
    began = time.time()
    time.sleep(0.1)
    return began, time.time()


def hold(folder):
    Path(folder, "started").touch()
    while not Path(folder, "open").exists():
        time.sleep(0.01)


def pid(_=None):
    return os.getpid()


def outcome(action):
    try:
        return action()
    except BaseException as error:
        return type(error).__name__


def observe(new):
    bad = [{"max_workers": 0}, {"initializer": 1}, {"max_tasks_per_child": 0}, {"max_tasks_per_child": "1"}]
    yield "bad settings", [outcome(functools.partial(new, **settings)) for settings in bad]
    with new(1, None, load, ("a",)) as pool:
        yield "initializer", [pool.submit(use).result() for _ in range(2)]
        yield "globals last", [pool.submit(count).result() for _ in range(3)]
        yield "shared objects", [pool.submit(first_node).result(), pool.submit(position).result()]
        point, is_red = pool.submit(moved, Point(2), Colour.RED).result()
        yield "classes", [point == Point(4), is_red, isinstance(pool.submit(fail, 3).exception(), Mine)]
        yield "cache", pool.submit(fibonacci, 80).result()
        growing = functools.partial(grow, [])
        yield "arguments are copies", [pool.submit(growing).result() for _ in range(2)]
        yield "chunks", list(pool.map(pow, range(7), itertools.repeat(2), chunksize=3))
        yield "no rows", [list(pool.map(abs)), list(pool.map(abs, [], chunksize=2))]
        yield "bad chunksize", outcome(lambda: pool.map(abs, [1], chunksize=0))
        for size in (1, 2):
            results = pool.map(fail, range(6), chunksize=size)
            yield f"error in a map of {size}", [outcome(functools.partial(next, results)) for _ in range(5)]
        yield "exit", outcome(pool.submit(sys.exit, 3).result)
        yield "timeout", outcome(lambda: list(pool.map(time.sleep, [0.3], timeout=0.01)))
    yield "after shutdown", outcome(lambda: pool.submit(abs, 1))
    with new(1) as pool:
        yield "another executor", [pool.submit(use).result(), pool.submit(count).result()]
    with new(2) as pool:
        spans = list(pool.map(span, range(8)))
        yield "max_workers", max(sum(start <= at < end for start, end in spans) for at, _ in spans) <= 2
    with new(1, max_tasks_per_child=2) as pool:
        pids = [pool.submit(pid).result() for _ in range(4)]
        yield "max_tasks_per_child", [len(list(group)) for _, group in itertools.groupby(pids)]
    with new(1, initializer=fail, initargs=[3]) as pool:
        yield "broken", [outcome(pool.submit(abs, 1).result), outcome(lambda: pool.submit(abs, 1))]
    os.mkdir(folder := sys.argv[1])
    pool = new(1)
    futures = [pool.submit(hold, folder) for _ in range(9)]
    while not Path(folder, "started").exists():
        time.sleep(0.01)
    yield "cancel", [futures[0].running(), futures[0].cancel(), futures[-1].cancel(), futures[-1].running()]
    futures[-2].add_done_callback(lambda _: Path(folder, "open").touch())
    pool.shutdown(cancel_futures=True)
    yield "cancel_futures", [futures[0].result(), futures[-2].cancelled(), all(future.done() for future in futures)]


if __name__ == "__main__":
    if sys.argv[1] == "pilotq":
        from pilotq import Executor
    else:
        Executor = concurrent.futures.ProcessPoolExecutor
    print(json.dumps(dict(observe(Executor))))
