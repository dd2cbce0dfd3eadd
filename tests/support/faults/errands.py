"""What a user does beside a campaign. Each errand has a batch of its own, leaves none, and yields what went wrong."""

import contextlib
import os
import secrets
import sqlite3
import subprocess

from pilotq.client.control import backups
from pilotq.client.inspect.output.reading import Outputs
from pilotq.client.session import Purpose, Session
from pilotq.config.settings import Broker, Settings
from pilotq.model.output import Stream
from pilotq.servers import service
from pilotq.servers.requirements import Mode

from ..basics import wait_for

# When it is stopped, it goes on for most of its grace, and then saves what it has.
_LINGERS = """trap 'sleep 1.5; echo "end $1" >>$0; exit 143' TERM
echo "start $1" >>$0; sleep $2 & wait; echo "end $1" >>$0"""


def _name():
    return f"errand-{secrets.token_hex(4)}"


def _job(name, batch, seconds, word=None, **fields):
    return {
        "name": name,
        "command": ["bash", "-c", _LINGERS, batch, word or name, str(seconds)],
        "priority": 5,
        **fields,
    }


def _overlaps(lab, batch, what):
    lines = lab.lines(batch)
    if len(lines) < 4 or [line.split()[0] for line in lines] != ["start", "end"] * (len(lines) // 2):
        yield f"{what} did not wait for the stopped run: {lines}"
    lab.run(f"forget {batch}")


def _started(lab, batch, jobs, options=""):
    lab.run(f"submit --batch {batch} {options}", lab.jsonl(jobs, f"{batch}.jsonl"))
    wait_for(lambda: lab.lines(batch), "the job to start", 150)


def update(lab):
    _started(lab, batch := _name(), [_job("j", batch, 600, "old")])
    lab.run(f"run --update --batch {batch}", lab.jsonl([_job("j", batch, 0, "new")], f"{batch}.jsonl"))
    yield from _overlaps(lab, batch, "a replacement")


def cancel(lab):
    """One job waits for any end of the first, and the other for its place under the batch's limit."""
    batch = _name()
    jobs = [_job("first", batch, 600), _job("next", batch, 0), _job("after", batch, 0, after_any=["first"])]
    _started(lab, batch, jobs, "--max-running 1")
    lab.run(f"cancel {batch}/first")
    lab.run(f"wait {batch}", status=1)
    yield from _overlaps(lab, batch, "a job after a cancelled one")


def _with_output(lab):
    """Returns a finished batch, and what its jobs printed."""
    batch, words = _name(), [secrets.token_hex(16) for _ in range(8)]
    jobs = [{"command": ["echo", word], "priority": 5} for word in words]
    lab.run(f"run -q --batch {batch}", lab.jsonl(jobs, f"{batch}.jsonl"))
    return batch, [f"{word}\n".encode() for word in words]


def _left_on_disk(lab, batch, printed):
    for log in lab.home.glob("sites/*/logs/*.log"):
        with contextlib.suppress(FileNotFoundError):
            if any(word in data for data in [log.read_bytes()] for word in printed):
                yield f"output of the forgotten batch {batch} is still in {log}"


def forget(lab):
    batch, printed = _with_output(lab)
    lab.run(f"forget {batch}")
    yield from _left_on_disk(lab, batch, printed)


def archive(lab):
    """It races with `forget`, which may win."""
    batch, printed = _with_output(lab)
    archiving = lab.start(f"archive {batch} errands.db", stderr=subprocess.DEVNULL)
    lab.run(f"forget {batch}", status=None)
    status, rows = archiving.wait(), []
    if (lab.dir / "errands.db").exists():
        with contextlib.closing(sqlite3.connect(lab.dir / "errands.db")) as database:
            rows = [row[0] for row in database.execute("select stdout from jobs where batch = ?", [batch])]
    if rows != ([] if status else printed):
        yield f"archive exited with {status}, and its file has {rows}"
    if lab.reader.batch(batch):
        lab.run(f"forget {batch}")
    yield from _left_on_disk(lab, batch, printed)


def backup(lab, servers):
    """A batch is forgotten while the backup runs. `servers` are the settings of the home that has Redis's files."""
    (kept, printed), (racing, raced) = _with_output(lab), _with_output(lab)
    path, restored = lab.dir / "backup.tar.gz", Settings(Broker(), {}, lab.dir / kept / "pilotq")
    forgetting = lab.start(f"forget {racing}", stderr=subprocess.DEVNULL)
    backups.write_backup(_session(servers), path)
    forgetting.wait()
    lab.run(f"forget {kept}")
    try:
        backups.restore(restored, path, lambda _: None)
        session = _session(restored)
        for batch, wanted in ((kept, [printed]), (racing, [raced, []])):
            found = [b"".join(Outputs(session).read(job, Stream.STDOUT)) for job in session.reader.batch_jobs(batch)]
            if found not in wanted:
                yield f"after a restore, the output of {batch} is {found}"
    finally:
        service.shut_down(restored)
        os.unlink(path)


def _session(settings):
    return Session(settings, Purpose.STOP, lambda _: None, schedule=False, mode=Mode.LEDGER)
