"""A screen that reads its data in a thread, so that a key press never waits for a server or a site."""

import contextlib
import threading
import time
from typing import Generic, TypeVar

from rich.text import Text
from textual.message import Message
from textual.screen import Screen
from textual.widgets import Static

from ...client.inspect.read_only import ReadOnlySession, rest_after
from ...config.errors import PilotqError
from ...model.printable import plain, strip_codes

T = TypeVar("T")

_SECONDS = 1.0


class Reading(Message, bubble=False):
    def __init__(self, outcome: object) -> None:
        super().__init__()
        self.outcome = outcome


class LiveScreen(Screen[None], Generic[T]):
    """A screen that refreshes itself. Subclasses must compose a `Static` with the id `trouble`."""

    def __init__(self, read_only: ReadOnlySession) -> None:
        super().__init__()
        self.read_only = read_only
        self._asked = threading.Event()
        self._gone = self._covered = False

    def read(self) -> T:
        """Returns the data to show. It runs in the background thread."""
        raise NotImplementedError

    def show(self, reading: T) -> None:
        raise NotImplementedError

    def read_again(self) -> None:
        self._asked.set()

    def show_trouble(self, text: str | None) -> None:
        line = self.query_one("#trouble", Static)
        line.display = bool(text)
        line.update(Text(plain(strip_codes(text or ""))))

    def on_mount(self) -> None:
        # A Textual worker won't do, because quitting would wait for one that hangs on a server.
        threading.Thread(target=self._keep_reading, daemon=True).start()

    def on_unmount(self) -> None:
        self._gone = True
        self.read_again()

    def on_screen_suspend(self) -> None:
        self._covered = True

    def on_screen_resume(self) -> None:
        if self._covered:
            self._covered = False
            self.read_again()

    def on_reading(self, reading: Reading) -> None:
        if isinstance(reading.outcome, PilotqError | OSError):
            self.show_trouble(str(reading.outcome))
        elif isinstance(reading.outcome, Exception):
            raise reading.outcome
        else:
            self.show_trouble(None)
            self.show(reading.outcome)  # type: ignore[arg-type]

    def _keep_reading(self) -> None:
        while not self._gone:
            began = time.monotonic()
            if not self._covered:
                try:
                    outcome: object = self.read_only.read(self.read)
                except Exception as error:
                    outcome = error
                with contextlib.suppress(RuntimeError):  # The application may have just ended.
                    self.post_message(Reading(outcome))
            self._asked.wait(max(_SECONDS, rest_after(time.monotonic() - began)))
            self._asked.clear()
