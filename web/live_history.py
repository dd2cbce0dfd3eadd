"""Keeps the batches' pictures up to date in the background, so that no page waits long for one."""

import concurrent.futures
import threading
import time
from dataclasses import dataclass
from typing import NamedTuple

from ..client.inspect.read_only import recently_used, rest_after
from ..ledger.reader import Reader
from ..model.records import BatchRecord
from .batch_history import BatchHistory, BatchHistoryReader
from .pictures.picture import RunLink

_WAIT_SECONDS = 0.5
_READING_SECONDS = 3.0  # Reading goes on for this long after a request, so it stops soon after a page is closed.
_BATCHES_KEPT = 16


class Latest(NamedTuple):
    history: BatchHistory | None  # This is None until the first drawing is ready.
    read: float  # This is the share of the ended jobs that has been read.
    age: float  # This is 0 if nothing in the picture can have changed.


class _Drawing(NamedTuple):
    history: BatchHistory
    batch: BatchRecord
    began: float
    expires: float


@dataclass
class _Watched:
    drawing: _Drawing | None = None
    read: float = 0.0
    renewal: concurrent.futures.Future[None] | None = None


class LiveHistory:
    def __init__(self, reader: Reader) -> None:
        self._reader, self._history_reader = reader, BatchHistoryReader(reader)
        self._watched: dict[tuple[str, float], _Watched] = {}
        self._watched_lock, self._drawing_lock = threading.Lock(), threading.Lock()

    def latest(self, batch: BatchRecord, link: RunLink) -> Latest:
        """Starts a new drawing if one is due, and returns the last one if that is not ready in a moment."""
        with self._watched_lock:
            watched = recently_used(self._watched, (batch.name, batch.number("created")), _Watched, _BATCHES_KEPT)
            renewal = watched.renewal
            if renewal and renewal.done():
                watched.renewal = None
                renewal.result()  # This raises an error that no request has seen yet.
            if not watched.renewal and _is_due(watched.drawing, batch):
                watched.renewal = concurrent.futures.Future()
                threading.Thread(target=self._renew, args=[watched, watched.renewal, batch, link], daemon=True).start()
            renewal = watched.renewal
        if renewal:
            concurrent.futures.wait([renewal], _WAIT_SECONDS)
        if not (drawing := watched.drawing):
            return Latest(None, watched.read, 0)
        return Latest(
            drawing.history, watched.read, 0 if _is_final(drawing, batch) else time.monotonic() - drawing.began
        )

    def _renew(
        self,
        watched: _Watched,
        renewal: concurrent.futures.Future[None],
        batch: BatchRecord,
        link: RunLink,
    ) -> None:
        try:
            with self._drawing_lock:
                batch = self._reader.batch(batch.name) or batch
                watched.read = self._history_reader.catch_up(batch, time.monotonic() + _READING_SECONDS)
                if watched.read == 1:
                    began = time.monotonic()
                    history, now = self._history_reader.batch_history(batch, link), time.monotonic()
                    watched.drawing = _Drawing(history, batch, began, now + rest_after(now - began))
            renewal.set_result(None)
        except Exception as error:
            renewal.set_exception(error)


def _is_due(drawing: _Drawing | None, batch: BatchRecord) -> bool:
    if not drawing:
        return True
    has_just_finished = drawing.batch.unfinished and not batch.unfinished
    return not _is_final(drawing, batch) and bool(has_just_finished or time.monotonic() >= drawing.expires)


def _is_final(drawing: _Drawing, batch: BatchRecord) -> bool:
    return drawing.batch == batch and drawing.history.is_final
