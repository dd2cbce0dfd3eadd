"""A small state as text, which a later release must open. From the root, this saves one of the present format:

    python -m tests.support.saved_state

Redis's keys and RabbitMQ's messages are saved by value, since the servers' own files are tied to their versions.
"""

import contextlib
import json
import os
import re
import socket
import sys
import tempfile
from pathlib import Path

import pika
import psutil

from pilotq.config.settings import Broker, Settings
from pilotq.model.version import FORMAT
from pilotq.queues.amqp import parameters, queue_name
from pilotq.servers import service

from .basics import ROOT, wait_for
from .lab import Lab
from .recount import Dump

SAVED = ROOT / "tests" / "formats"
REPORTS = ("jobs finished", "batches", "blocks")
_HOME_FILES = ("contact.json", "nodes.json", "servers/identity.json")
_WAIT = "until [ -e open ]; do sleep 0.2; done"
_BATCHES = {
    "finished": [
        {"name": "done", "command": "echo 7 > $PILOTQ_RESULT; echo out; echo err >&2; printf '\\377\\000'"},
        {"name": "failed", "command": "[ -e open ] || { echo why >&2; exit 3; }", "retries": 1, "memory": "100M"},
        {"name": "skipped", "command": "true", "after": ["failed"]},
    ],
    "unfinished": [
        {"name": "running", "command": f"echo run $PILOTQ_ATTEMPT; {_WAIT}"},
        {"name": "queued", "command": ["sh", "-c", "echo $WORD"], "env": {"WORD": "é"}},
        {"name": "waiting", "command": "true", "after_any": ["run*"], "time": "1m", "priority": 2},
        {"name": "gated", "command": "true", "after": ["finished"]},
        {"name": "cancelled", "command": "true", "after": ["running"]},
    ],
}


# Its values are of a class of its own. The second is too large for the ledger, and the last call stays unfinished.
_CALLS = """
import dataclasses, sys
from pilotq import Executor

@dataclasses.dataclass
class Point:
    x: int
    note: str = ""

def make(x, size=0):
    return Point(x, "n" * size)

def moved(point):
    return Point(point.x + 10)

with Executor(batch=sys.argv[1]) as executor:
    first, second = executor.submit(make, 1), executor.submit(make, 2, 5000)
    second.result()
    if sys.argv[1] == "calls":
        import os, subprocess
        subprocess.run([sys.executable, "-m", "pilotq", "pause", "calls"], check=True)
        executor.submit(moved, second)
        os._exit(0)
"""
_SCRIPT = "#!/bin/sh\n#SBATCH --array=1-2 --export=NONE\necho task $SLURM_ARRAY_TASK_ID\n"


def _other_ways_in(lab):
    """Leaves a backup, an archive, a durable Executor's calls, a batch script's jobs and a shim's job."""
    lab.run("run --batch script", lab.write("array.sh", _SCRIPT).name)
    lab.run("down")  # The script of a running block names this machine's Python.
    lab.run("backup backup.tar.gz")
    lab.run("shim sbatch --wait --export=NONE -J shimmed --wrap true")
    lab.env = {name: lab.env[name] for name in ("PILOTQ_HOME", "TEST_LAB", "PYTHONPATH") if name in lab.env}
    for batch in ("archived", "calls"):
        lab.python(_CALLS, batch)
    lab.run("archive archived archive.db")


def save(folder):
    with tempfile.TemporaryDirectory() as root, contextlib.closing(Lab(Path(root))) as lab:
        lab.local(cores=1, memory_per_node="1G")
        lab.run("run --export none --quiet --batch finished", lab.jsonl(_BATCHES["finished"]), status=1)
        _other_ways_in(lab)
        lab.run("submit --export none --max-running 2 --batch unfinished", lab.jsonl(_BATCHES["unfinished"]))
        lab.run("cancel unfinished/cancelled")
        lab.wait_until("unfinished", running=1, queued=1)
        reports = {line: lab.rows(line) for line in REPORTS}
        wait_for(lambda: _has_message(lab.reader.job("unfinished/queued")), "the queued job's message")
        _crash(lab)
        store = lab.reader.store
        keys = {key: [store.get("type", key), value] for key, value in sorted(Dump.of(store).items())}
        keys = {key: pair for key, pair in keys.items() if store.get("ttl", key) < 0}
        for key, pair in keys.items():
            if pair[0] in ("set", "zset"):
                pair[1] = (
                    sorted(pair[1])
                    if pair[0] == "set"
                    else dict(store.redis.zrange(store.key(key), 0, -1, withscores=True))
                )
        texts = {f"home/pilotq/{name}": (lab.home / name).read_text() for name in _HOME_FILES}
        texts |= {f"home/pilotq/servers/{path.name}": path.read_text() for path in lab.home.glob("servers/state.*")}
        texts |= {f"work/{name}": (lab.dir / name).read_text() for name in ("pilotq.toml", "array.sh")}
        for name, value in {"redis": keys, "queues": _queues(lab), "reports": reports}.items():
            texts[f"{name}.json"] = json.dumps(value, indent=1)
        identity = json.loads(texts["home/pilotq/servers/identity.json"])
        files = {name: _impersonal(text, root, identity).encode() for name, text in texts.items()}
        for log in (*lab.home.glob("sites/*/logs/*.log"), lab.dir / "backup.tar.gz", lab.dir / "archive.db"):
            files[_impersonal(str(log.relative_to(root)), root, identity)] = log.read_bytes()
    folder.mkdir()
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def restore(folder, lab):
    """Into a lab with private servers, as if its host had rebooted. Returns the queues and the reports."""
    root, loaded = lab.dir.parent, {}
    words = {"ROOT": str(root), "HOST": socket.gethostname(), "PASSWORD": os.urandom(24).hex()}

    def personal(text):
        return re.sub("@(ROOT|HOST|PASSWORD)@", lambda match: words[match[1]], text)

    for path in filter(Path.is_file, folder.rglob("*")):
        target = root / personal(str(path.relative_to(folder)))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(
            path.read_bytes() if path.suffix in (".log", ".gz", ".db") else personal(path.read_text()).encode()
        )
        if path.parent == folder:
            loaded[path.stem] = json.loads(target.read_text())
    service.ensure_up(Settings(Broker(), {}, lab.home), None, print)
    for key, (kind, value) in loaded["redis"].items():
        _put(lab.reader.store, key, kind, value)
    with contextlib.closing(pika.Connection(parameters(lab.contact))) as connection:
        channel = connection.channel()
        for name, queue in loaded["queues"].items():
            channel.queue_declare(name, durable=True, arguments=queue["arguments"])
            if exchange := queue["exchange"]:
                channel.exchange_declare(exchange, "topic", durable=True)
                channel.queue_bind(name, exchange, "#")
            for key, content_type, body in queue["messages"]:
                channel.basic_publish(exchange, key, bytes.fromhex(body), pika.BasicProperties(content_type))
            wait_for(lambda name=name: channel.queue_declare(name, passive=True).method.message_count)
    return loaded["queues"], loaded["reports"]


def _put(store, key, kind, value):
    if kind == "stream":
        for position, fields in value:
            store.get("xadd", key, fields, position)
    elif kind == "hash":
        store.get("hset", key, None, None, value)
    elif kind in ("list", "set"):
        store.get("rpush" if kind == "list" else "sadd", key, *value)
    else:
        store.get("zadd" if kind == "zset" else "set", key, value)


def _has_message(job):
    """The agent claims the job ahead and soon gives it back. It has a message only when it is dispatched again."""
    return job.fields["state"] == "queued" and "holder" not in job.fields


def _crash(lab):
    """Leaves the servers up, with a job that is said to run."""
    parts = service.processes(lab.home)
    psutil.Process(parts["supervisor"]).kill()
    psutil.Process(parts["scheduler"]).terminate()
    wait_for(lambda: "scheduler" not in service.processes(lab.home))
    for agent in lab.agents():
        agent.kill()


def _queues(lab):
    work = queue_name("pilotq", "local", "cores=1")
    with contextlib.closing(pika.Connection(parameters(lab.contact))) as connection:
        channel = connection.channel()
        _, _, body = wait_for(lambda: (got := channel.basic_get(work))[0] and got)
    published = json.dumps({"name": "published", "command": "true"}).encode()
    return {
        work: {"exchange": "", "arguments": {"x-queue-type": "classic"}, "messages": [[work, None, body.hex()]]},
        "pilotq.intake": {
            "exchange": "pilotq",
            "arguments": {},
            "messages": [["any", "application/json", published.hex()]],
        },
    }


def _impersonal(text, root, identity):
    """With no secret, path or name of this machine, and naming no process that could exist."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    words = {root: "@ROOT@", boot: "an-earlier-boot"} | dict.fromkeys(identity["passwords"].values(), "@PASSWORD@")
    words |= dict.fromkeys((sys.prefix, os.environ.get("PYTHONPATH") or sys.prefix, str(ROOT)), "/removed")
    words |= {json.dumps(identity[name]): '"unused"' for name in ("ca", "certificate", "key")}
    for word, replacement in words.items():
        text = text.replace(word, replacement)
    text = re.sub(rf"(?:\b|(?<=\\n)){re.escape(socket.gethostname())}\b", "@HOST@", text)
    return re.sub(r"(@HOST@:\d+):\d+", r"\1:0", text)


if __name__ == "__main__":
    save(SAVED / f"format-{FORMAT}")
