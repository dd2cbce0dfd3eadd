"""The screens that show the log of a job or a block."""

from typing import ClassVar, NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.widgets import Footer, Log, Static

from ...client.inspect.output import excerpts
from ...client.inspect.read_only import ReadOnlySession
from ...client.inspect.why.causes import why
from ...config.errors import BadInput
from ...model.output import Stream
from ...model.printable import plain, strip_codes
from ...model.records import JobRecord
from ...model.states import UNFINISHED, JobState, shown_state
from . import cells
from .live import LiveScreen


class Page(NamedTuple):
    state: str
    facts: list[str]
    title: str
    log: excerpts.Excerpt


class LogScreen(LiveScreen[Page]):
    AUTO_FOCUS = "Log"
    BINDINGS: ClassVar[list[BindingType]] = [("escape", "app.pop_screen", "Back")]

    def __init__(self, read_only: ReadOnlySession, subject: str) -> None:
        super().__init__(read_only)
        self.subject = subject
        self.page: Page | None = None

    def compose(self) -> ComposeResult:
        yield Static(Text(plain(self.subject), "bold"), id="headline")
        yield Static(id="trouble")
        yield Static(id="facts")
        yield Log()
        yield Footer()

    def show(self, page: Page) -> None:
        headline = Text.assemble((plain(self.subject), "bold"), "   ", cells.state(page.state))
        self.query_one("#headline", Static).update(headline)
        self.query_one("#facts", Static).update(Text(plain(strip_codes("\n".join(filter(None, page.facts))))))
        log, before, self.page = self.query_one(Log), self.page, page
        log.border_title, log.border_subtitle = page.title, Text(plain(page.log.note or ""))
        # The log is not refreshed while the user has scrolled up to read it.
        if not before or before.title != page.title or (before.log != page.log and log.is_vertical_scroll_end):
            log.clear().write(plain(page.log.text))
            self.call_after_refresh(log.scroll_end, animate=False, x_axis=False)
        elif before.log != page.log:
            self.page = page._replace(log=before.log)


class JobLog(LogScreen):
    BINDINGS: ClassVar[list[BindingType]] = [("s", "switch", "stdout/stderr"), ("a", "earlier", "Earlier run")]

    def __init__(self, read_only: ReadOnlySession, job_id: str) -> None:
        super().__init__(read_only, job_id)
        self._stream: Stream | None = None
        self._runs_back = 0
        self._final: tuple[JobRecord, Stream, int, Page] | None = None

    def action_switch(self) -> None:
        self._stream = Stream.STDOUT if self._stream is Stream.STDERR else Stream.STDERR
        self.read_again()

    def action_earlier(self) -> None:
        """Goes to the run before the one that is shown, and from the first back to the latest."""
        self._runs_back += 1
        self.read_again()

    def read(self) -> Page:
        session = self.read_only.session
        if not (job := session.reader.job(self.subject)):
            raise BadInput("this job has been forgotten")
        stream = self._stream = self._stream or (Stream.STDERR if job.state is JobState.FAILED else Stream.STDOUT)
        latest = int(job.fields.get("attempts", 0))
        attempts = sorted({latest, *(run.attempt for run in job.earlier_runs if run.attempt)}, reverse=True)
        attempt = attempts[self._runs_back % len(attempts)]
        if self._final and self._final[:3] == (job, stream, attempt):
            return self._final[3]
        (cause,) = why(session, job, ask_sites=False)["causes"]
        facts = [f"$ {excerpts.command_of(job)}", cause["cause"], cause["advice"] and f"-> {cause['advice']}"]
        is_past = job.is_past(attempt)
        title = stream.name.lower() + (f" of run {attempt} of {latest}" if latest > 1 or is_past else "")
        log = excerpts.of_job(session, job, stream, attempt if is_past else None)
        page = Page(shown_state(job.state), facts, title, log)
        self._final = None if job.state in UNFINISHED else (job, stream, attempt, page)
        return page


class BlockLog(LogScreen):
    def read(self) -> Page:
        if not (block := self.read_only.session.reader.block(self.subject)):
            raise BadInput("this block has been forgotten")
        facts = [f"at {block.site}" + (f", as {block.lrm_id}" if block.lrm_id else ""), block.to_json()["reason"]]
        return Page(block.state, facts, "log", excerpts.of_block(self.read_only.session, block))
