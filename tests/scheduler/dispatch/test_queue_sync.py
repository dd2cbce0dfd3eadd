"""Single steps of the scheduler's dispatch, on real servers."""

import contextlib

from pilotq.scheduler.dispatch import queue_sync
from pilotq.scheduler.dispatch.work_queues import MOST_SEPARATE
from support.ledger.play import SITES, Play
from support.recount import Dump, discrepancies


def test_jobs_that_come_as_their_idle_queue_is_withdrawn_stay_in_sight_of_agents(servers, monkeypatch):
    monkeypatch.setattr(queue_sync, "_EMPTY_QUEUE_SECONDS", -1)
    play, east, idle = Play(servers, 0), SITES[0], "cores=1 memory=1073741824"
    play.leader.list_queue(east.name, idle, listed=True)
    # These are enough shapes to share a queue, and the idle one is large enough for them all.
    jobs = [{"memory": 1 << power} for power in range(20, 21 + MOST_SEPARATE)]
    play.store_jobs("late", jobs)
    with contextlib.closing(queue_sync.QueueSync(play.leader)) as sync:
        sync.step({east.name: east}, play.reader.snapshot([east.name]), {})
    assert len(play.leader.queued(east.name, idle, 1 << 50)) == len(jobs)
    listed = play.reader.snapshot([east.name]).sites[east.name].queues
    assert {queue: backlog.jobs for queue, backlog in listed.items()} == {idle: len(jobs)}
    assert not discrepancies(Dump.of(play.store))


def test_a_queue_is_blocked_only_when_cores_were_seen_free_for_a_while():
    progress = queue_sync._QueueProgress(oldest_ticket=1, since=0)
    progress.judge(0, could_move=False)
    progress.judge(5, could_move=True)  # The scheduler was held up, and this core may have just come free.
    assert not progress.blocked_until
    progress.judge(6, could_move=True)
    assert progress.blocked_until > 6
