"""`Client`, `Job` and `Executor`."""

import concurrent.futures
import os
import threading
import time

import pytest

from pilotq import BadInput, Client, Executor, Job, PilotqError
from support.basics import wait_for


def test_a_batch_is_submitted_watched_retried_and_found_again(inside):
    with Client() as client:
        jobs = [
            Job(["echo", "hi"], name="good"),
            Job("echo no >&2; test -e mended", name="bad", memory="1G", after=["good"]),
        ]
        batch = client.submit(jobs, batch="b")
        results = {result.name: result for result in batch.as_completed()}
        assert (results["good"].state, results["good"].stdout()) == ("done", b"hi\n")
        assert (results["bad"].exit_code, results["bad"].stderr()) == (1, b"no\n")
        assert batch.wait() is False
    inside.open("mended")
    with Client() as client:
        batch = client.batch("b")
        assert batch.retry(exit_codes=[1], memory="2G") == 1
        assert batch.wait() is True
        assert [(result.name, result.attempts) for result in batch.as_completed()] == [("good", 1), ("bad", 2)]
        batch.forget()
        with pytest.raises(BadInput, match="unknown batch"):
            client.batch("b")


def test_bad_jobs_store_nothing_and_waiting_can_time_out(inside):
    with pytest.raises(BadInput, match="memory"):
        Job("true", memory="lots")
    with Client() as client:
        with pytest.raises(BadInput, match="job 2: no site can run this job"):
            client.submit([Job("true"), Job("true", cores=99)], batch="b")
        assert inside.reader.batches() == []
        batch = client.submit(Job("sleep 1000"))
        with pytest.raises(TimeoutError):
            batch.wait(timeout=0.1)
        assert batch.cancel() == 1
        assert batch.status()["cancelled"] == 1


def test_closures_run_in_warm_interpreters_and_leave_no_state(inside):
    offset = 10
    with Executor(env={"COLOUR": "red"}) as pool:
        assert list(pool.map(lambda x, y: x * y + offset, range(300), range(300))) == [x * x + 10 for x in range(300)]
        pids = set(pool.map(lambda _: os.getpid(), range(50)))
        assert len(pids) <= 4 and os.getpid() not in pids
        assert pool.submit(lambda *, name: os.environ[name], name="COLOUR").result() == "red"
    assert inside.reader.batches() == []
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(print)


def test_each_kind_of_failure_reaches_its_own_future(inside):
    def divide():
        return 1 / 0

    with Executor() as pool:
        raised, died = pool.submit(divide), pool.submit(os._exit, 7)
        late = pool.options(timeout=3).submit(time.sleep, 1000)
        unsendable, unreturnable = pool.submit(print, threading.Lock()), pool.submit(lambda: threading.Lock())
        assert isinstance(raised.exception(), ZeroDivisionError)
        assert "in divide" in str(raised.exception().__cause__)
        assert isinstance(died.exception(), PilotqError) and "code 7" in str(died.exception())
        assert "timeout" in str(late.exception())
        assert isinstance(unsendable.exception(), TypeError) and isinstance(unreturnable.exception(), TypeError)
        assert pool.submit(abs, -1).result() == 1


def test_large_arguments_and_results_stay_out_of_redis(inside):
    def in_redis():
        redis = inside.reader.store.redis
        return sum(redis.memory_usage(key, samples=0) or 0 for key in redis.keys(f"{inside.namespace}:*"))

    data = os.urandom(5 << 20)
    with Executor() as pool:
        pool.submit(int).result()  # The first call stores the source of this process's own modules.
        before = in_redis()
        assert pool.submit(lambda given: given[::-1], data).result() == data[::-1]
        assert in_redis() - before < 50_000


def test_only_calls_that_have_not_started_can_be_cancelled(inside):
    inside.local(cores=1)
    ended = []
    with Executor() as pool:
        first, second, third = (pool.submit(os.system, inside.until()) for _ in range(3))
        second.add_done_callback(ended.append)
        wait_for(first.running)
        assert (first.cancel(), second.cancel()) == (False, True)
        assert concurrent.futures.wait([first, second], timeout=0).done == {second}
        with pytest.raises(TimeoutError):
            next(pool.map(abs, [1], timeout=0.1))
        pool.shutdown(wait=False, cancel_futures=True)
        inside.open()
    assert (first.result(), third.cancelled(), ended) == (0, True, [second])
