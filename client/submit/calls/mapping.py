"""`Executor.map`, with the `chunksize` and `buffersize` of `ProcessPoolExecutor`."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .future import CallFuture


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
