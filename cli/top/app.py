"""The Textual application of `pilotq top`."""

from typing import ClassVar

from textual.app import App
from textual.binding import BindingType

from ...client.inspect.read_only import ReadOnlySession
from ...client.session import Session
from .overview import Overview


class Top(App[None]):
    TITLE = "pilotq"
    CSS_PATH = "top.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [("q", "quit", "Quit"), ("t", "toggle_dark", "Light/dark")]

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._read_only = ReadOnlySession(session)

    def get_default_screen(self) -> Overview:
        return Overview(self._read_only)
