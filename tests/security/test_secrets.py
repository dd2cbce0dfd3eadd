"""The servers' passwords, when the user gives them in the environment."""

import contextlib
import socket
from dataclasses import replace
from urllib.parse import urlsplit

import pytest

from support.basics import wait_for
from support.lab import Lab
from support.recount import Dump

HOLD_SECRETS = {"contact.json", "nodes.json", "request.json", "state.1.json"}


def test_they_reach_no_process_job_script_log_or_record(lab, servers):
    lab.env["COPY_OF_A_URL"] = servers.redis
    lab.run("submit --batch b -- sh -c", f"env; env > seen; {lab.until()}")
    wait_for(lambda: any(line.startswith("PILOTQ_JOB=") for line in lab.lines("seen")))
    texts = {"ledger": str(Dump.of(lab.reader.store))}
    for process in lab.processes("pilotq"):
        texts[" ".join(process.cmdline())] = f"{process.cmdline()} {process.environ()}"
    for line in ("status --json", "why b", "plan --script -- true"):
        texts[line] = str(lab.run(line))
    files = [path for path in lab.dir.parent.rglob("*") if path.is_file()]
    texts |= {str(path): path.read_text(errors="replace") for path in files if path.name not in HOLD_SECRETS}
    for part in ("supervisor", "pilotq.scheduler", "pilotq.agent", "watchdog", ".sh", "scheduler.log", "seen"):
        assert any(part in name for name in texts), part
    passwords = [urlsplit(url).password for url in (servers.amqp, servers.redis)]
    assert not [name for name, text in texts.items() if any(password in text for password in passwords)]
    assert {path.stat().st_mode & 0o777 for path in files if path.name in HOLD_SECRETS} == {0o600}


@pytest.mark.parametrize("server", ["amqp", "redis"])
def test_no_error_quotes_one(servers, tmp_path, server):
    url = urlsplit(getattr(servers, server))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        account = f"{url.scheme}://{url.username}:hunter2"
        wrong = {
            f"{account}@{url.hostname}:{url.port}": 3,
            f"{account}@127.0.0.1:{deaf.getsockname()[1]}": 3,
            f"{account}/hunter2@127.0.0.1:{deaf.getsockname()[1]}": 2,
        }
        for number, (given, status) in enumerate(wrong.items()):
            with contextlib.closing(Lab(tmp_path / str(number), replace(servers, **{server: given}))) as lab:
                said = lab.run("up", status=status).stderr
            assert said and "hunter2" not in said
