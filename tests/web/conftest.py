import contextlib
import importlib
import os

import pytest

from pilotq.client.session import Purpose, Session
from pilotq.client.submit.submitting import submit
from pilotq.config.settings import load_settings
from pilotq.ledger.submitting.spool import NewJob
from support.basics import ROOT
from support.browser import chromium
from support.lab import Lab


@pytest.fixture(scope="module")
def played(tmp_path_factory, servers):
    """A session with no scheduler, a function that adds jobs, and one that has them ended by played agents."""
    with (
        contextlib.closing(Lab(tmp_path_factory.mktemp("played"), servers)) as lab,
        pytest.MonkeyPatch.context() as patch,
    ):
        lab.configure(site={"lrm": "manual", "cores_per_node": 8})
        patch.setattr(os, "environ", dict(lab.env))
        patch.syspath_prepend(ROOT)
        play = importlib.import_module("benchmarks.played_agents").play
        session = Session(load_settings(lab.dir / "pilotq.toml"), Purpose.SUBMIT, print, schedule=False)

        def end(batch, **options):
            play(session.store, batch, "site", blocks=2, nodes=2, cores=8, **options)

        def add(batch, jobs):
            """`jobs` is their number, or a list of their fields."""
            jobs = [{}] * jobs if isinstance(jobs, int) else jobs
            submit(
                lambda: session, session.reader.sites(), batch, (NewJob({"command": "true"} | job, "") for job in jobs)
            )

        with contextlib.closing(session):
            yield session, add, end


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """It fails the test if a page opens a dialog, or the browser complains of one."""
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    with contextlib.closing(browser.new_page()) as page:
        complaints = []
        page.set_default_timeout(60_000)
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: "ERR_CONNECTION" in message.text or complaints.append(message.text))
        yield page
        assert complaints == []
