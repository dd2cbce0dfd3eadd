"""Importing this registers the joblib backend "pilotq".

The keywords of `parallel_config(backend="pilotq", cores=4)` are those of `Executor`.
"""

import os
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import joblib
from joblib._parallel_backends import AutoBatchingMixin, ThreadingBackend

from pilotq import BadInput, Executor
from pilotq.calls.script import is_interpreter
from pilotq.config.variables import THREAD_COUNTS

from .arrays import LargeArrays

__all__: list[str] = []

# joblib has used these to choose a back end, or they are for `LargeArrays`, or only tune how long its own workers stay.
_OF_JOBLIB = (
    "prefer",
    "require",
    "verbose",
    "context",
    "max_nbytes",
    "temp_folder",
    "mmap_mode",
    "idle_worker_timeout",
)


class PilotqBackend(AutoBatchingMixin, joblib.ParallelBackendBase):
    """It keeps its Executor from one `Parallel` to the next, so that the interpreters stay warm."""

    default_n_jobs = -1
    supports_retrieve_callback = True

    supports_inner_max_num_threads = True

    def __new__(cls, nesting_level: int | None = None, inner_max_num_threads: int | None = None, **options: Any) -> Any:
        """A task that waited for other jobs could hold the very cores that they need, so it uses its own."""
        if is_interpreter() and not options:
            return _Nested(nesting_level=nesting_level)
        return super().__new__(cls)

    def __init__(
        self, nesting_level: int | None = None, inner_max_num_threads: int | None = None, **options: Any
    ) -> None:
        super().__init__(nesting_level=nesting_level, inner_max_num_threads=inner_max_num_threads)
        self._options = self._own_options = options
        self._limit: int | None = None
        self._arrays = LargeArrays({})
        self._executor: Executor | None = None

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs and n_jobs > 0:
            return n_jobs
        # With 1, joblib would run the calls in this process.
        return max((self._executor or self._start(None))._max_workers + 1 + (n_jobs or -1), 2)

    def configure(self, n_jobs: int | None = -1, parallel: Any = None, **keywords: Any) -> int:
        before, every = self._options, self._own_options | keywords
        self._arrays = LargeArrays(every)
        self._options = {key: value for key, value in every.items() if key not in _OF_JOBLIB}
        self.parallel, limit = parallel, n_jobs if n_jobs and n_jobs > 0 else None
        if limit != 1 and (not self._executor or limit != self._limit or not _are_same(before, self._options)):
            self._start(limit)
        if self._executor:
            self._pass_arrays(self._executor)
        return self.effective_n_jobs(n_jobs)

    def _pass_arrays(self, executor: Executor) -> None:
        """On other machines, a large array is a copy that pilotq stores once."""
        batch = executor._batch
        arrays = self._arrays if batch.is_on_this_machine and not batch.is_durable else None
        if self._arrays.are_shared and not arrays:
            raise BadInput("tasks can share a writable array only on a local site; leave mmap_mode out, and return it")

        def reduce(obj: Any) -> Any:
            reduced = batch.reduce_mapped(obj)
            return arrays.reduce(obj) if arrays and reduced is NotImplemented else reduced

        batch.argument_reducer = reduce

    def submit(self, func: Callable[[], Any], callback: Callable[[Future[Any]], Any] | None = None) -> Future[Any]:
        assert self._executor
        future = self._executor.submit(_run, func)
        if callback:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()

    def terminate(self) -> None:
        self.reset_batch_stats()
        self._arrays.remove()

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
        if self.inner_max_num_threads:
            options["env"] = dict.fromkeys(THREAD_COUNTS, self.inner_max_num_threads) | dict(options.get("env") or {})
        self._executor = None
        self._limit, self._executor = limit, Executor(**options)
        self._pass_arrays(self._executor)
        weakref.finalize(self, self._executor.shutdown, wait=False).atexit = False
        return self._executor


class _Nested(ThreadingBackend):
    def effective_n_jobs(self, n_jobs: int | None) -> int:
        cores = int(os.environ.get("PILOTQ_CORES", "1"))
        return max(cores + 1 + n_jobs, 1) if n_jobs and n_jobs < 0 else int(super().effective_n_jobs(n_jobs))


def _run(tasks: Callable[[], Any]) -> Any:
    """Unpickling this function imports this module on the node, so a task can name the back end too."""
    return tasks()


def _are_same(one: dict[str, Any], other: dict[str, Any]) -> bool:
    return one.keys() == other.keys() and all(one[key] is other[key] for key in one)


joblib.register_parallel_backend("pilotq", PilotqBackend)
