"""People see `pending` wherever programs get `ready` or `queued`."""

import contextlib
import json
import re

import click
import pytest

from pilotq.cli.main import pilotq
from pilotq.cli.top import cells
from pilotq.model.states import SHOWN_STATES, unfinished_state
from pilotq.model.text import tally
from support.lab import Lab

STORED = re.compile(r"\b(ready|queued)\b")


@pytest.fixture(scope="module")
def held(tmp_path_factory, servers):
    """A lab with no agent. Its batch has one queued job, two that are ready, and one that waits for them."""
    with contextlib.closing(Lab(tmp_path_factory.mktemp("held"), servers)) as lab:
        lab.configure(site={"lrm": "manual", "cores_per_node": 1, "max_jobs": 1})
        jobs = [{"name": name, "command": "true"} for name in "abc"]
        jobs.append({"name": "merge", "command": "true", "after": ["a", "b", "c"]})
        lab.run("submit --batch b", lab.jsonl(jobs))
        lab.wait_until("b", queued=1, ready=2, waiting=1)
        yield lab


def test_counts_are_merged_and_a_batch_is_named_for_its_furthest_jobs():
    assert SHOWN_STATES == ("waiting", "pending", "running", "done", "failed", "cancelled", "skipped")
    assert tally({"waiting": 1, "ready": 2, "queued": 3, "running": 0}) == "1 waiting, 5 pending"
    counts = ({"waiting": 1, "done": 1}, {"waiting": 1, "queued": 1}, {"ready": 1, "running": 1})
    assert list(map(unfinished_state, counts)) == ["waiting", "pending", "running"]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("status", "1 waiting, 3 pending"),
        ("status b/a", "1 pending"),
        ("batches", "1 waiting, 3 pending"),
        ("jobs b", "pending"),
        ("jobs b --state done", "it has 1 waiting, 3 pending"),
        ("jobs b/a --state done", "found: pending"),
        ("jobs b/merge --state pending", "none is pending; found: waiting"),
        ("jobs b --where state=done", "found: pending, waiting"),
        ("why b/merge", "b/a is pending"),
        ("jobs --help", "pending"),
    ],
)
def test_commands_say_pending(held, command, expected):
    done = held.run(command)
    assert expected in done.stdout + done.stderr
    assert not STORED.search(done.stdout + done.stderr)


def test_only_the_shown_states_are_offered(held):
    assert ", ".join(SHOWN_STATES) in held.run("jobs --state slow", status=2).stderr
    context = click.Context(pilotq)
    (option,) = (one for one in pilotq.get_command(context, "jobs").params if one.name == "states")
    assert {item.value for item in option.shell_complete(context, "")} == set(SHOWN_STATES)


def test_top_says_pending(held):
    assert {cells.job(job, "", "", 0)[1].plain for job in held.reader.jobs(["b/a", "b/b", "b/c"])} == {"pending"}


def test_programs_get_the_stored_states_and_can_select_by_them(held):
    def states(options):
        return sorted(json.loads(line)["state"] for line in held.run(f"jobs b --json {options}").stdout.splitlines())

    assert states("--state pending") == states("--where state=pending") == ["queued", "ready", "ready"]
    assert states("--state ready") == states("--where state=ready") == ["ready", "ready"]
    assert states("--state queued") == ["queued"]
    assert sorted(STORED.findall(held.run("jobs b --csv").stdout)) == ["queued", "ready", "ready"]
    counts = json.loads(held.run("status b --json").stdout)["jobs"]
    assert (counts["ready"], counts["queued"], "pending" in counts) == (2, 1, False)
