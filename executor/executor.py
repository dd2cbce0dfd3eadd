"""A `concurrent.futures.Executor` whose calls are jobs."""

import concurrent.futures
import contextlib
import functools
import itertools
import operator
import os
import time
import time as clock
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from ..calls.pickling import run_chunk
from ..config.errors import unknown
from ..config.job import Path
from ..config.jobs.fields import RESOURCES, Spec, check_fields, check_params
from .batch import CallBatch, Workers
from .future import CallFuture

P = ParamSpec("P")
T = TypeVar("T")

_OPTIONS = (
    *RESOURCES,
    *("name", "params", "cwd", "env", "tasks", "checkpoint", "setup", "container", "reads", "writes"),
    *("stdin", "stdout", "stderr"),
)


class Submitter(concurrent.futures.Executor):
    """Submits calls that have the same resources."""

    def __init__(self, batch: CallBatch, fields: Spec, max_workers: int | None) -> None:
        self._batch, self._fields, self._template, self._limit = batch, fields, batch.template(fields), max_workers
        self._max_workers = max_workers or batch.width(self._template)  # Dask reads this.

    def options(self, **fields: Any) -> "Submitter":
        """Returns a view of this Executor whose calls have other resources, as in `options(cores=4).submit(f, x)`."""
        for key in fields.keys() - _OPTIONS:
            raise unknown("option", key, _OPTIONS)
        given, kept = _checked_fields(fields), {key: one for key, one in self._fields.items() if key not in fields}
        merged: Spec = {
            key: self._fields[key] | given[key] for key in ("env", "uses") if key in given and key in self._fields
        }
        if "params" in given:
            merged["params"] = list(dict([*self._fields.get("params", ()), *given["params"]]).items())
        return Submitter(self._batch, kept | given | merged, self._limit)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> CallFuture[T]:
        """A future among the arguments stands for its value, and the call waits for it."""
        batch = self._batch
        future = batch.submit(self._template, lambda: batch.packer.function(fn), args, kwargs)
        if batch.is_durable:
            batch.tracker.flush()
        return future

    def map(self, fn: Callable[..., T], *iterables: Iterable[Any], **options: Any) -> Iterator[T]:
        """It takes `timeout`, `chunksize` and `buffersize`, as `ProcessPoolExecutor.map` does."""
        return self._map(fn, iterables, **options)

    def _map(
        self,
        fn: Callable[..., T],
        iterables: Sequence[Iterable[Any]],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        check_sizes(chunksize, buffersize)
        batch, deadline = self._batch, None if timeout is None else clock.monotonic() + timeout
        rows: Iterator[tuple[Any, ...]] = zip(*iterables, strict=False)
        pack = functools.partial(batch.packer.function, fn)
        if chunksize > 1:
            rows = chunks(rows, chunksize)
            pack = functools.partial(batch.packer.function, functools.partial(run_chunk, fn, len(iterables)), like=fn)
        # A lazy map may last so long that the files of its first call are deleted, so it packs each call anew.
        function = pack if buffersize else functools.cache(pack)
        calls = (batch.submit(self._template, function, row, {}) for row in rows)
        first = deque(itertools.islice(calls, buffersize))
        if batch.is_durable:
            batch.tracker.flush()
        results = results_in_order(
            first, calls, deadline, (lambda _: None) if batch.is_durable else batch.tracker.cancel_soon
        )
        return _flattened(results) if chunksize > 1 else results


def _flattened(lists: Iterator[list[T]]) -> Iterator[T]:
    with contextlib.closing(lists):  # type: ignore[type-var]
        for results in lists:
            yield from results


class Executor(Submitter):
    """Runs functions on the nodes, as `ProcessPoolExecutor` does on one machine.

    The first five parameters are that class's own, and `mp_context` has no effect. With `batch`, the calls outlive this
    process. The other keywords are a job's fields, and apply to every call.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: Sequence[Any] = (),
        *,
        max_tasks_per_child: int | None = None,
        batch: str | None = None,
        cores: int = 1,
        memory: int | str | None = None,
        gpus: float = 0,
        time: float | str | None = None,
        timeout: float | str | None = None,
        priority: int = 0,
        retries: int = 0,
        sites: Sequence[str] = (),
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        config: str | os.PathLike[str] | None = None,
        here: bool | None = None,
        uses: Mapping[str, float] | None = None,
        grow_memory: float | None = None,
        retry_on: Sequence[int | type[BaseException]] | int | type[BaseException] = (),
        name: str | None = None,
        params: Mapping[str, object] | None = None,
        nodes: int = 1,
        tasks: int | None = None,
        checkpoint: str | None = None,
        setup: Sequence[str] | str = (),
        container: Path | None = None,
        reads: Sequence[Path] = (),
        writes: Sequence[Path] = (),
        stdin: Path | None = None,
        stdout: Path | None = None,
        stderr: Path | None = None,
        avoid: Sequence[str] = (),
    ) -> None:
        given = locals()
        workers = _checked(Workers(max_workers, max_tasks_per_child, initializer, tuple(initargs)))
        fields = _checked_fields({key: given[key] for key in _OPTIONS})
        super().__init__(CallBatch(config, here, batch), fields, workers.most)
        self._batch.start(workers)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._batch.shutdown(wait=wait, cancel=cancel_futures)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            self._batch.abandon()
        else:
            self.shutdown()


def _checked_fields(fields: Mapping[str, Any]) -> Spec:
    others = {key: value for key, value in fields.items() if key != "params"}
    return check_fields(others) | check_params(fields.get("params"))


def _checked(workers: Workers) -> Workers:
    if workers.most is not None and workers.most <= 0:
        raise ValueError("max_workers must be greater than 0")
    if workers.initializer is not None and not callable(workers.initializer):
        raise TypeError("initializer must be a callable")
    if not isinstance(workers.most_calls, int | None):
        raise TypeError("max_tasks_per_child must be an integer")
    if workers.most_calls is not None and workers.most_calls <= 0:
        raise ValueError("max_tasks_per_child must be >= 1")
    return workers._replace(most=workers.most and operator.index(workers.most))


def check_sizes(chunksize: int, buffersize: int | None) -> None:
    if chunksize < 1:
        raise ValueError("chunksize must be >= 1.")
    if buffersize is not None and not isinstance(buffersize, int):
        raise TypeError("buffersize must be an integer or None")
    if buffersize is not None and buffersize < 1:
        raise ValueError("buffersize must be None or > 0")


def chunks(rows: Iterator[tuple[Any, ...]], size: int) -> Iterator[tuple[Any, ...]]:
    """Yields the arguments of several calls in one flat tuple, so that a large one is stored once, as in any call."""
    while chunk := tuple(itertools.chain.from_iterable(itertools.islice(rows, size))):
        yield chunk


def results_in_order(
    futures: deque[CallFuture[Any]],
    later: Iterator[CallFuture[Any]],
    deadline: float | None,
    cancel: Callable[[Sequence[CallFuture[Any]]], None],
) -> Iterator[Any]:
    """Takes one more call from `later` for each result. What is left when the caller stops is cancelled."""
    try:
        while futures:
            futures.extend(itertools.islice(later, 1))
            futures[0].exception(None if deadline is None else deadline - time.monotonic())
            yield futures.popleft().result()
    finally:
        cancel(futures)
