"""State that was saved with any format opens whole. Never save a released format again to make this pass."""

import contextlib
import pickle
import sqlite3
import sys

import pytest

from pilotq.model.version import FORMAT
from pilotq.queues.amqp import decode_work, queue_name
from support.recount import Dump, discrepancies
from support.saved_state import SAVED, restore


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_it_is_read_and_its_work_goes_on(private_lab, number):
    lab = private_lab
    queues, reports = restore(SAVED / f"format-{number}", lab)
    reader = lab.reader
    reader.store.check_format()
    assert not discrepancies(Dump.of(reader.store))
    states = {name: job["state"] for name, job in lab.jobs("unfinished").items()}
    assert states == {"gated": "skipped"} | {name: name for name in ("running", "queued", "waiting", "cancelled")}
    for line, records in {"batches": reader.batches(), "blocks": reader.blocks()}.items():
        for saved, record in zip(reports[line], records, strict=True):
            saved.pop("project", None)  # The command adds this to the record's own fields.
            assert saved.items() <= record.to_json().items()
    ((*_, body),) = queues[queue_name("pilotq", "local", "cores=1")]["messages"]
    ticket = int(reader.job("unfinished/queued").fields["ticket"])
    assert decode_work(bytes.fromhex(body)) == [("unfinished/queued", ticket)]

    for saved, row in zip(reports["jobs finished"], lab.rows("jobs finished"), strict=True):
        assert saved.items() <= row.items()
    assert lab.run("logs finished/done", text=False).stdout == b"out\n\xff\0"
    assert lab.run("logs --stderr finished/failed").stdout == "why\n"

    lab.open()
    lab.run("retry finished")
    lab.wait_until("finished", done=3)
    lab.wait_until("unfinished", done=4, cancelled=1)
    lab.wait_until("amqp", done=1)
    assert lab.run("logs unfinished/running").stdout == "run 2\n"
    assert lab.run("logs unfinished/queued").stdout == "é\n"
    assert not discrepancies(Dump.of(lab.reader.store))


@pytest.mark.parametrize("number", range(2, FORMAT + 1))
def test_calls_scripts_an_archive_and_a_backup_open(private_lab, number):
    lab = private_lab
    restore(SAVED / f"format-{number}", lab)
    assert "2 that it already has" in lab.run("submit --batch script array.sh").stderr
    assert "shimmed|COMPLETED" in lab.run("shim sacct -X -P -S 2026-01-01 -o JobName,State").stdout

    with contextlib.closing(sqlite3.connect(lab.dir / "archive.db")) as database:
        archived = [pickle.loads(value) for (value,) in database.execute("select value from jobs")]
    assert [(type(point).__name__, point.x) for point in archived] == [("Point", 1), ("Point", 2)]
    lab.run("archive script archive.db")

    if sys.version_info[:2] == (3, 11):  # A pickled function needs the version of Python that it was made with.
        lab.run("resume calls")
        lab.wait_until("calls", done=3)
        reading = "from pilotq import Client; print(*(one.value().x for one in Client().batch('calls').results()))"
        assert lab.python(reading) == "1 2 12\n"

    lab.run("down")
    if "RDB format version" in (restored := lab.run("restore backup.tar.gz", status=None)).stderr:
        pytest.skip("this Redis is older than the one that wrote the backup")
    assert restored.returncode == 0 and lab.run("logs script").stdout == "task 1\ntask 2\n"
