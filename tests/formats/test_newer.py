"""What a later release wrote is refused, and left as it is."""

import json
import subprocess
import sys

from pilotq.model.version import FILE_FORMAT, FORMAT
from pilotq.servers import service
from support.basics import wait_for
from support.recount import Dump

NEWER = FORMAT + 1


def test_no_command_or_running_process_alters_a_newer_ledger(lab):
    lab.run("submit --batch b -- sh -c", lab.until())
    lab.wait_until("b", running=1)
    store = lab.reader.store
    store.get("set", "format", NEWER)
    wait_for(lambda: "scheduler" not in service.processes(lab.home), "the scheduler to stop")
    before = Dump.of(store)
    lab.open()
    wait_for(lambda: not lab.processes("pilotq.agent"), "the agent to leave")
    for line in ("status", "submit -- true", "cancel b", "up"):
        said = lab.run(line, status=2).stderr
        assert f"has format {NEWER}, and this pilotq reads up to {FORMAT}; upgrade pilotq" in said
    lab.run("down", status=None)
    assert Dump.of(store) == before
    assert before["job:b/1"]["state"] == "running"
    for log in [lab.home / "logs" / "scheduler.log", *lab.home.glob("sites/local/blocks/*.log")]:
        assert "upgrade pilotq" in log.read_text() and "Traceback" not in log.read_text()


def test_a_newer_output_log_or_contact_file_is_refused(lab):
    lab.run("run --batch b -- echo hello")
    (log,) = lab.home.glob("sites/local/logs/*.log")
    log.write_bytes(newer := log.read_bytes().replace(b"pilotq-log %d" % FILE_FORMAT, b"pilotq-log %d" % NEWER))
    assert "upgrade pilotq" in lab.run("logs b/1", status=2).stderr
    assert log.read_bytes() == newer
    contact = lab.write("contact.json", json.dumps({"format": NEWER}))
    argv = [sys.executable, "-P", "-m", "pilotq.agent", "--site", "local", "--contact", contact]
    agent = subprocess.run(argv, capture_output=True, text=True)
    assert agent.returncode == 2 and "upgrade pilotq" in agent.stderr
