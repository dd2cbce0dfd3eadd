"""Outputs that are fetched at once: from two sites, or by a scheduler and the frozen one that it has replaced."""

import contextlib
import time

from pilotq.config.site import Site
from pilotq.ledger.leader import Assignment, Leader
from pilotq.ledger.store.connection import Deposed
from pilotq.ledger.sync import Report
from pilotq.scheduler.staging.stage_out import StageOut, put_in_place
from support.ledger.play import Play


def test_a_deposed_scheduler_removes_nothing_that_its_successor_has_fetched(servers, tmp_path):
    play, site = Play(servers, 0), Site("east", workdir=str(tmp_path / "site"))
    play.store_jobs("b", [{"cwd": str(tmp_path / "results"), "outputs": ["out"]}])
    [[job]] = play.leader.dispatch([Assignment("b", "cores=1 staged=1", "east", 1)])
    ledger, now = play.new_agent("east").ledger, time.monotonic()
    ledger.sync(Report(claims=[(job.id, job.ticket, True)]))
    ledger.sync(
        Report(results=[{"id": job.id, "ticket": job.ticket, "started": now, "ended": now, "outcome": "collect"}])
    )
    (outbox := tmp_path / "site" / "outbox" / str(job.ticket)).mkdir(parents=True)
    (outbox / "out").write_text("result")
    play.leader.resign()
    successor = Leader(play.store, "successor")
    assert successor.renew(60, None)

    class Interrupted(StageOut):
        def _deliver(self, *arguments):
            with contextlib.suppress(Deposed):
                StageOut(site, tmp_path, play.leader).step()
            return super()._deliver(*arguments)

    Interrupted(site, tmp_path, successor).step()
    assert play.reader.job(job.id).state == "done"
    assert [(path.name, path.read_text()) for path in (tmp_path / "results").iterdir()] == [("out", "result")]


def test_a_folder_is_merged_with_one_that_another_site_has_just_brought(tmp_path):
    for name in ("arrived/deep/mine", "out/deep/theirs"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    put_in_place(tmp_path / "arrived", tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out/deep").iterdir()) == ["mine", "theirs"]
