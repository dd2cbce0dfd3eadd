"""Futures as arguments, and large arguments that calls share."""

import operator
import os
import random
import sys
import threading
from concurrent.futures import CancelledError

import pytest

from pilotq import BadInput, Executor, PilotqError
from support.basics import wait_for
from support.sshd import sshd


def stored_bytes(*folders):
    """Hard links count once, and logs not at all."""
    files = [path for folder in folders for path in folder.rglob("*") if {"calls", "inputs"} & set(path.parts)]
    return sum({path.stat().st_ino: path.stat().st_size for path in files if path.is_file()}.values())


@pytest.mark.parametrize("seed", range(2))
def test_a_random_graph_gives_what_plain_calls_give(inside, seed):
    def combine(number, listed, *, named):
        return (number + 3 * sum(listed) + named["x"][0]) % 1009

    rng = random.Random(seed)
    with Executor() as pool:
        futures, values = [pool.submit(int, 1)], [1]
        for number in range(300):
            *some, one = rng.choices(range(len(values)), k=rng.randint(1, 4))
            futures.append(pool.submit(combine, number, [futures[i] for i in some], named={"x": (futures[one],)}))
            values.append(combine(number, [values[i] for i in some], named={"x": (values[one],)}))
            if rng.random() < 0.02:
                futures[-1].result()
    assert [future.result() for future in futures] == values


def test_a_dependant_waits_in_the_ledger_and_gets_its_parents_failure(inside):
    gate = inside.until()
    with Executor(1) as pool, Executor() as other:
        parent = pool.submit(lambda: os.system(gate) / 0)
        grandchild = pool.submit(abs, pool.submit(abs, parent))
        cancelled = pool.submit(int)
        orphan = pool.submit(abs, cancelled)
        wait_for(lambda: inside.reader.counts()["waiting"] == 3, "the dependants to be stored")
        assert cancelled.cancel() and isinstance(orphan.exception().__cause__, CancelledError)
        inside.open()
        for future in (grandchild, pool.submit(abs, parent)):
            assert isinstance(future.exception(), PilotqError) and "ZeroDivisionError" in str(future.exception())
            assert future.exception().__cause__ is parent.exception()
        assert isinstance(pool.submit(abs, pool.submit(print, threading.Lock())).exception(), PilotqError)
        assert isinstance(other.submit(abs, parent).exception(), BadInput)


def test_a_large_value_does_not_pass_through_the_client(lab):
    script = """
        import resource, pilotq
        with pilotq.Executor() as pool:
            large = pool.submit(bytes, 150 << 20)
            print(pool.submit(len, large).result() >> 20)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 120 << 10, len(large.result()) >> 20)
    """
    # A process starts with the peak memory of the one that it was forked from.
    wrapper = "import subprocess, sys; sys.exit(subprocess.call([sys.executable, 'graph.py']))"
    lab.write("graph.py", "if True:" + script)
    assert lab.python(wrapper).split() == ["150", "True", "150"]
    assert lab.reader.batches() == []


def test_a_shared_argument_is_stored_once_and_then_deleted(inside):
    blob, table = os.urandom(2 << 20), {str(number): number for number in range(100_000)}
    with Executor() as pool:
        futures = [
            pool.submit(lambda n, a, b: len(a["x"]) + b[str(n)], n, {"n": n, "x": blob}, table) for n in range(10)
        ]
        assert [future.result() for future in futures] == [len(blob) + n for n in range(10)]
        assert 3 << 20 < stored_bytes(inside.home) < 4 << 20
        running = pool.submit(os.system, inside.until())
        wait_for(lambda: not stored_bytes(inside.home), "the files to be deleted")
        assert pool.submit(len, blob).result() == len(blob)
        inside.open()
    assert running.result() == 0
    wait_for(lambda: not stored_bytes(inside.home), "the files to be deleted")


@pytest.mark.cluster
def test_arguments_values_and_modules_reach_a_site_over_ssh(inside, monkeypatch):
    inside.write("own/helper.py", "def twice(data): return 2 * data")
    monkeypatch.syspath_prepend(inside.dir / "own")
    import helper

    blob = os.urandom(2 << 20)
    with sshd() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
            inside.env[name] = value
        far = {"lrm": "local", "ssh": server.host, "python": sys.executable, "workdir": str(server.home / "far")}
        inside.configure(near={"lrm": "local"}, far=far)
        with Executor(sites=["near"]) as pool:
            there = pool.options(sites=["far"])
            (inside.dir / "own/helper.py").unlink()
            assert [one.result() for one in [there.submit(operator.getitem, blob, n) for n in range(9)]] == [*blob[:9]]
            assert len(blob) <= stored_bytes(server.home / "far/inputs") < 1.1 * len(blob)
            crossed = pool.submit(helper.twice, there.submit(helper.twice, pool.submit(helper.twice, blob)))
            assert crossed.result() == 8 * blob
            assert len(list(server.home.rglob("value-*"))) == 1
        wait_for(lambda: not stored_bytes(server.home / "far/inputs"), "the site's copies to be deleted")
        inside.run("down")
