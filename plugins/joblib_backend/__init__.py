"""Importing this registers the joblib backend "pilotq".

The keywords of `parallel_config(backend="pilotq", cores=4)` are those of `Executor`.
"""

import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import joblib
from joblib._parallel_backends import AutoBatchingMixin

from pilotq import Executor

__all__: list[str] = []


class _Backend(AutoBatchingMixin, joblib.ParallelBackendBase):
    """It keeps its Executor from one `Parallel` to the next, so that the interpreters stay warm."""

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(self, nesting_level: int | None = None, inner_max_num_threads: None = None, **options: Any) -> None:
        super().__init__(nesting_level=nesting_level, inner_max_num_threads=inner_max_num_threads)
        self._options = options
        self._limit: int | None = None
        self._executor: Executor | None = None

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs and n_jobs > 0:
            return n_jobs
        # With 1, joblib would run the calls in this process.
        return max((self._executor or self._start(None))._max_workers + 1 + (n_jobs or -1), 2)

    def configure(self, n_jobs: int | None = -1, parallel: Any = None, **_: Any) -> int:
        self.parallel, limit = parallel, n_jobs if n_jobs and n_jobs > 0 else None
        if limit != 1 and (not self._executor or limit != self._limit):
            self._start(limit)
        return self.effective_n_jobs(n_jobs)

    def submit(self, func: Callable[[], Any], callback: Callable[[Future[Any]], Any] | None = None) -> Future[Any]:
        assert self._executor
        future = self._executor.submit(func)
        if callback:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()

    def terminate(self) -> None:
        self.reset_batch_stats()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        executor, self._executor = self._executor, None
        if executor:
            executor.__exit__(Exception)  # This also stops the calls that are running.
        if ensure_ready:
            self._start(self._limit)

    def _start(self, limit: int | None) -> Executor:
        if self._executor:
            self._executor.shutdown(wait=False)
        options: dict[str, Any] = {"max_workers": limit, **self._options}
        self._limit, self._executor = limit, Executor(**options)
        weakref.finalize(self, self._executor.shutdown, wait=False).atexit = False
        return self._executor


joblib.register_parallel_backend("pilotq", _Backend)
