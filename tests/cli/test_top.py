"""`pilotq top`, driven by its keys."""

import asyncio
import contextlib
import functools
import os
import pty
import select
import threading
import time

import pytest
from textual.app import App

from pilotq.cli.top.app import Top
from pilotq.cli.top.table import Table
from pilotq.client.session import Purpose, Session
from pilotq.config.errors import Unreachable
from pilotq.config.settings import load_settings
from support.basics import wait_for
from support.campaign import MARKUP, NAME


@pytest.fixture
def session(campaign, monkeypatch):
    for name, value in campaign.env.items():
        monkeypatch.setenv(name, value)
    with contextlib.closing(Session(load_settings(campaign.dir / "pilotq.toml"), Purpose.LOOK, print)) as session:
        yield session


def driving(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


def screen_text(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def sees(pilot, *texts, without=None):
    """Until one line of the screen has all the texts."""
    deadline = time.monotonic() + 60
    while True:
        screen = screen_text(pilot.app)
        found = any(all(text in line for text in texts) for line in screen.splitlines())
        if found and not (without and without in screen):
            return
        assert time.monotonic() < deadline, f"{texts} never showed on\n{screen}"
        await asyncio.sleep(0.1)


async def choose(pilot, table, key):
    """Moves the cursor down to the row."""
    for _ in range(pilot.app.screen.query_one(table).get_row_index(key)):
        await pilot.press("down")


@driving
async def test_a_cause_leads_to_the_failed_jobs_log_with_markup_as_text(session):
    async with Top(session).run_test(size=(150, 40)) as pilot:
        await sees(pilot, "night", "100%", "took")
        await choose(pilot, "#batches", "night")
        await sees(pilot, "failed", "it exited with code 3", MARKUP)
        await sees(pilot, "local", "ok", "0 of")
        await pilot.press("tab", "enter")
        await sees(pilot, f"night/{NAME}", "failed")
        await sees(pilot, MARKUP)
        await pilot.press("home")
        await sees(pilot, "│ first")
        await pilot.press("s")
        await sees(pilot, "│ to stdout", without=MARKUP)
        await pilot.press("escape", "tab", "tab", "enter")
        await sees(pilot, "offering 4 cores")


@driving
async def test_a_batch_lists_its_jobs_and_then_only_the_failed(session):
    async with Top(session).run_test(size=(150, 40)) as pilot:
        await sees(pilot, "night")
        await choose(pilot, "#batches", "night")
        await pilot.press("enter")
        await sees(pilot, "child", "skipped")
        await pilot.press("f")
        await sees(pilot, NAME, "failed", without="fine-")
        await pilot.press("enter")
        await sees(pilot, MARKUP)


@driving
async def test_jobs_are_found_by_cause_name_and_state_and_are_sorted_and_paged(campaign, session):
    red = r"printf '\033[31mbad\033[0m try %s\n' $PILOTQ_ATTEMPT >&2; exit 4"
    jobs = [{"name": f"row-{n}", "command": red if n in (7, 57) else "true", "retries": 1} for n in range(1, 61)]
    campaign.run("run --quiet --batch table", campaign.jsonl(jobs), status=1)
    async with Top(session).run_test(size=(150, 30)) as pilot:
        await sees(pilot, "it exited with code 4", "bad try 2")
        await pilot.press("tab", "enter")
        await sees(pilot, "row-57", "failed", without="done  ")
        await pilot.press("enter")
        await sees(pilot, "│ bad try 2")
        await pilot.press("a")
        await sees(pilot, "│ bad try 1")
        await pilot.press("escape", "f")
        await sees(pilot, "1 to 50 of 60")
        await pilot.press("G")
        await sees(pilot, "51 to 60 of 60")
        await pilot.press("s", "r")
        await sees(pilot, "Jobs · done · by name, descending")
        await pilot.press("slash", "5", "enter")
        await sees(pilot, "1 to 14 of 14")
        assert pilot.app.screen.query_one("#jobs").chosen == "table/row-59"
        await pilot.press("slash", "escape")
        await sees(pilot, "1 to 50 of 58")


@driving
async def test_progress_moves_and_the_cursor_stays_on_its_batch(campaign, session):
    async with Top(session).run_test(size=(100, 30)) as pilot:
        await sees(pilot, "night")
        await choose(pilot, "#batches", "night")
        campaign.run("submit --batch moving --array 1-8 -- sh -c", f"[ {{index}} -le 2 ] || {campaign.until()}")
        await sees(pilot, "moving", "25%", "can't tell")  # The running jobs outlast those that have ended.
        campaign.open()
        await sees(pilot, "moving", "100%", "took")
        await pilot.press("enter")
        await sees(pilot, "second-try")


@driving
async def test_keys_work_while_the_ledger_is_silent_and_an_outage_is_shown(session, monkeypatch):
    asked, released = threading.Event(), threading.Event()

    def silent():
        asked.set()
        released.wait(90)
        raise Unreachable("Redis is out of reach")

    async with Top(session).run_test(size=(100, 30)) as pilot:
        await sees(pilot, "night")
        with monkeypatch.context() as patch:
            patch.setattr(session.store, "now", silent)
            assert await asyncio.to_thread(asked.wait, 90)
            await pilot.press("t")
            assert not pilot.app.current_theme.dark
            released.set()
            await sees(pilot, "out of reach")
        await sees(pilot, "night", without="out of reach")


@driving
async def test_waiting_has_its_reason_and_a_site_without_an_agent_is_not_ok(campaign, session):
    campaign.configure(local={"lrm": "local", "cores_per_node": 4}, gpu={"lrm": "manual", "gpus_per_node": 2})
    campaign.run("submit --batch held --gpus 1 -- true")
    async with Top(session).run_test(size=(150, 30)) as pilot:
        await sees(pilot, "held", "pending: at gpu, no agent is running")
        await sees(pilot, "gpu", "no agent", "1 job could run here")
        await sees(pilot, "Busy GPUs")


@driving
async def test_a_table_that_is_drawn_the_moment_it_is_filled_shows_whole_cells():
    async with App().run_test(size=(80, 10)) as pilot:
        await pilot.app.mount(table := Table("Jobs", "Job", "State"))
        await pilot.pause()
        for state in ("running", "cancelled by its user"):
            table.fill({"1": ["the first job", state]})
            table.render_line(1)
            await sees(pilot, "the first job", state)


def test_the_command_draws_on_a_terminal_and_q_ends_it(campaign):
    screen, terminal = pty.openpty()
    process = campaign.start("top", stdin=terminal, stdout=terminal, stderr=terminal)
    drawn = bytearray()

    def read():
        while select.select([screen], [], [], 0)[0]:
            drawn.extend(os.read(screen, 65536))
        return drawn

    newest = campaign.reader.batches()[-1].name
    wait_for(lambda: newest.encode() in read(), "the batch to be drawn", 90)
    os.write(screen, b"q")
    wait_for(lambda: read() and process.poll() is not None, "top to end")
    os.close(screen)
    os.close(terminal)
    assert process.returncode == 0
