"""A connection for views that stay open. It reconnects when the servers return, but never starts them."""

import contextlib
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from ...config.errors import Unreachable
from ...servers import service
from ..session import Session

K = TypeVar("K")
T = TypeVar("T")

_REST_PER_WORK, _LONGEST_REST = 5, 10.0
_ANSWERS_KEPT = 32


class ReadOnlySession:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._noted = 0.0

    def read(self, action: Callable[[], T]) -> T:
        """Runs `action`, and reconnects if needed. It never starts the servers, as that would undo `pilotq down`."""
        try:
            self._note()
            return action()
        except Unreachable:
            if not (contact := service.running(self.session.settings)):
                raise Unreachable("pilotq is not running; this view goes on after `pilotq up`") from None
            self.session.store.use(contact)
            return action()

    def stay(self) -> None:
        """Keeps servers that were started on demand from stopping while nobody reads."""
        with contextlib.suppress(Unreachable):
            self.read(lambda: None)

    def _note(self) -> None:
        idle_stop = self.session.settings.broker.idle_stop
        if time.monotonic() - self._noted > idle_stop / 4:
            self.session.editor.note_client(idle_stop)
            self._noted = time.monotonic()


def rest_after(work: float) -> float:
    """Returns how many seconds to wait before repeating work that took so long, to limit the load on a login node."""
    return min(_REST_PER_WORK * work, max(_LONGEST_REST, work))


def recently_used(kept: dict[K, T], key: K, make: Callable[[], T], most: int) -> T:
    """Returns the key's value, which is made if need be. Only the `most` that were last asked for are kept."""
    kept[key] = kept.pop(key) if key in kept else make()
    for old in list(kept)[:-most]:
        del kept[old]
    return kept[key]


class ThrottledCache(Generic[T]):
    """Keeps each result for the time that `rest_after` gives."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, tuple[float, T]] = {}

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        began, kept = time.monotonic(), self._answers.get(key)
        if kept and began < kept[0]:
            return kept[1]
        answer, now = compute(), time.monotonic()
        recent = list(self._answers.items())[-_ANSWERS_KEPT:]
        self._answers = dict(recent) | {key: (now + rest_after(now - began), answer)}
        return answer
