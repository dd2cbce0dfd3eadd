"""A ledger whose jobs are ended by played agents, which needs no scheduler and no process."""

import contextlib
import importlib
import os

import pytest

from pilotq.client.session import Purpose, Session
from pilotq.client.submit.submitting import submit
from pilotq.config.settings import load_settings
from pilotq.ledger.submitting.spool import NewJob

from .basics import ROOT
from .lab import Lab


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
