"""compose/compose.yaml: checked by Compose itself, and run as plain processes."""

import contextlib
import http.client
import json
import os
import stat
import subprocess
from urllib.parse import urlsplit

import pika
import pytest
import redis

from pilotq.config.contact import Contact
from support.basics import wait_for
from support.lab import Lab
from support.stack import Stack

SECRETS = ("RABBITMQ_PASSWORD", "REDIS_PASSWORD", "WEB_TOKEN")


def configure(folder, *arguments):
    return subprocess.run([folder / "configure", *arguments], capture_output=True, text=True)


def variables(folder, *, only_exported=False):
    """What a shell has once it has read .env."""
    script = f"{'' if only_exported else 'set -a; '}. ./.env; env"
    listed = subprocess.check_output(["/bin/sh", "-c", script], cwd=folder, env={}, text=True)
    return dict(line.split("=", 1) for line in listed.splitlines())


def test_configure_makes_private_secrets_once(folder, tmp_path):
    (odd := tmp_path / "it's").mkdir()
    for arguments, words in [([], "name the folder"), ([tmp_path / "absent"], "make it first"), ([odd], "no quote")]:
        refused = configure(folder, *arguments)
        assert refused.returncode == 2 and words in refused.stderr and not (folder / ".env").exists()
    assert configure(folder, tmp_path).returncode == 0
    made = variables(folder)
    assert len({made[name] for name in SECRETS}) == 3 and {len(made[name]) for name in SECRETS} == {48}
    assert stat.S_IMODE((folder / ".env").stat().st_mode) == 0o600
    assert not variables(folder, only_exported=True).keys() & set(SECRETS)
    assert "exists" in configure(folder, tmp_path).stderr and variables(folder) == made


def test_the_agent_has_all_cores_and_room_in_shared_memory(folder, resolve, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "999")
    monkeypatch.setenv("OMP_THREAD_LIMIT", "1")
    configure(folder, tmp_path)
    assert int(variables(folder)["AGENT_CORES"]) == len(os.sched_getaffinity(0))
    assert int(json.loads(resolve().stdout)["services"]["agent"]["shm_size"]) > 256 << 20


def test_the_file_is_valid_and_has_no_password_of_its_own(folder, resolve, tmp_path):
    configure(folder, tmp_path)
    resolved = resolve()
    assert (resolved.returncode, resolved.stderr) == (0, "")
    for service in json.loads(resolved.stdout)["services"].values():
        assert service["restart"] == "unless-stopped"
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))

    whole = (folder / ".env").read_text()
    for name in SECRETS[:2]:
        (folder / ".env").write_text(whole.replace(f"{name}=", "OTHER="))
        assert (refused := resolve()).returncode and "run ./configure first" in refused.stderr


@pytest.fixture
def running(folder, resolve, tmp_path):
    """The services, and a user on their host who has read .env and has no settings file."""
    lab = Lab(tmp_path / "größe lab")
    (lab.dir / "pilotq.toml").unlink()
    configure(folder, lab.dir)
    stack = Stack(json.loads(resolve().stdout), variables(folder), tmp_path / "services", dict(lab.env))
    urls = {name: stack.on_loopback(variables(folder)[name]) for name in ("PILOTQ_AMQP_URL", "PILOTQ_REDIS_URL")}
    lab.env |= urls
    lab.servers = Contact(*urls.values())
    try:
        stack.up()
        yield stack, lab
    finally:
        stack.close()
        lab.close()


def get(port, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_the_services_run_jobs_keep_them_through_a_crash_and_show_no_secret(running, folder):
    stack, lab = running
    secrets = [variables(folder)[name] for name in SECRETS]
    lab.write("in", "carried\n")
    shown = lab.run("run --batch first --inputs in --outputs out -- sh -c", "cp in out; env").stdout
    assert "PILOTQ_SITE=lab" in shown and lab.lines("out") == ["carried"]
    assert lab.reader.store.durability_risks() == []

    port = int(stack.ports["8790"])
    assert get(port, "/")[0] == 401
    status, page = get(port, f"/?token={secrets[-1]}")
    assert status == 200 and "first" in page
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", urlsplit(lab.servers.redis).port).ping()
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        pika.Connection(pika.ConnectionParameters("127.0.0.1", urlsplit(lab.servers.amqp).port))
    seen = [shown, *(" ".join(process.cmdline()) for process in lab.processes()), *map(stack.log, stack.processes)]
    assert not [secret for secret in secrets for text in seen if secret in text]

    lab.run("submit --batch b -- sh -c", f"echo >> started; {lab.until()}")
    wait_for(lambda: lab.lines("started"), "the job to start")  # One that is only claimed goes back with no requeue.
    stack.processes["agent"].terminate()
    assert stack.processes["agent"].wait(60) == 0 and not stack.is_healthy("agent")
    for name in ("web", "scheduler", "redis"):
        stack.processes[name].kill()
        stack.processes[name].wait()
    assert not any(map(stack.is_healthy, ("web", "scheduler", "redis")))
    stack.start("redis")
    stack.await_health("redis")
    wait_for(lambda: not lab.reader.scheduler(), "the dead scheduler's lease to lapse")
    assert not stack.is_healthy("scheduler")
    for name in ("scheduler", "agent"):
        stack.start(name)
    lab.open()
    lab.wait_until("b", done=1)
    assert lab.jobs("b")["1"]["requeues"] == 1 and lab.jobs("first")["1"]["state"] == "done"
