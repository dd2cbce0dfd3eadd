"""Which differences between a record and the present files make a job stale."""

import pytest

from pilotq.client.provenance.findings import Finding
from pilotq.client.provenance.judging import Judge, Surroundings
from pilotq.client.provenance.records import Recorded
from pilotq.client.provenance.writers import Writers
from pilotq.model.states import JobState
from pilotq.provenance.record import Files
from pilotq.provenance.versions import Version


def version(content, **facts):
    return Version("/f") if content is None else Version("/f", len(content), 5, 5, 1, content)._replace(**facts)


def judged(jobs, now, *, state=JobState.DONE, facts=(), **around):
    """Each job has one token for the file: its role and the content, such as "r:old". The first is judged."""
    tokens = {token: token[2:] or None for token in jobs}
    files = {token: Files([version(content, **dict(facts))]) for token, content in tokens.items()}
    recorded = [
        Recorded(f"b/{n}", JobState.DONE if n else state, [token], started=9.0, ended=9.0 - n)
        for n, token in enumerate(jobs)
    ]
    around = {"was_created": lambda _: any(token[0] in "ow" for token in jobs)} | around
    writers, findings = Writers(recorded, files), {}
    judge = Judge(writers, files, Surroundings(**around))
    for token, content in tokens.items():
        if token[0] in "rdxca" and content != now and "/f" not in writers.logs:
            findings[token] = Finding(changed=[(files[token].versions[0], version(now, inode=2))])
        if token[0] == "o" and now is None:
            findings[token] = Finding(gone=["/f"])
    return judge.reason(recorded[0], findings), [need.maker for need in judge.needs(recorded[0], findings)]


@pytest.mark.parametrize(
    ("jobs", "now", "reason"),
    [
        (["r:old"], "new", "read /f, which has changed"),
        (["x:old"], None, "ran /f, which is gone"),
        (["r:old", "w:old"], "edited", "read /f, which has changed"),
        (["r:old", "w:new"], "new", "read /f, which has changed"),  # Another job, not linked to it, has run again.
        (["r:old", "w:old"], None, None),  # It was an intermediate file.
        (["r:old", "c:"], None, None),  # A later job has tidied it away.
        (["o:old"], None, "should have left /f, which is missing"),
        (["o:old", "c:"], None, None),
        (["w:old"], None, None),
        (["c:new"], "new", None),
        (["c:new"], "newer", "read /f, which has changed"),
        (["c:new", "r:new"], "new", "read /f, which changed while it ran"),
        (["a:ab", "a:ab", "r:ab"], "ab", "read /f, which changed while it ran"),
        (["r:a", "a:ab", "a:abc"], "abc", None),  # These three are logs.
        (["r:a", "l:ab", "l:ab"], "ab", None),
        (["a:ab", "a:abc", "r:a"], "abc", None),
        (["r:ab", "w:a", "a:ab"], "edited", "read /f, which has changed"),
    ],
)
def test_the_reason(jobs, now, reason):
    assert judged(jobs, now)[0] == reason


def test_a_change_by_a_later_job_does_not_count():
    assert judged(["r:old", "c:new"], "new", runs_after=lambda _: ["b/1"])[0] is None


def test_a_deleted_or_overwritten_file_is_made_again_by_its_writer():
    assert judged(["r:old", "w:old"], None) == (None, ["b/1"])
    assert "b/1" in judged(["r:old", "w:old", "c:new"], "new", runs_after=lambda _: ["b/2"])[1]


@pytest.mark.parametrize(("jobs", "is_stale"), [(["r:old"], False), (["d:old"], True), (["r:old", "r:old"], True)])
def test_a_running_job_is_stale_only_for_a_sure_input(jobs, is_stale):
    assert bool(judged(jobs, "new", state=JobState.RUNNING)[0]) == is_stale


@pytest.mark.parametrize(("is_elsewhere", "is_stale"), [(True, False), (False, True)])
def test_a_nodes_own_file_is_not_the_login_nodes(is_elsewhere, is_stale):
    reason, _ = judged(["x:old"], "new", facts={"is_local": True}, is_elsewhere=lambda _: is_elsewhere)
    assert bool(reason) == is_stale
