"""Describes what the manual offers to programs, as one fact to a line.

`python -m tests.support.interface > tests/release/interface.txt` records a release. The next must still have every
one of those facts, unless its changelog gives the upgrade step.
"""

import contextlib
import dataclasses
import inspect
import json
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import click
from prometheus_client.parser import text_string_to_metric_families

import pilotq
from pilotq.cli.main import pilotq as command_line
from pilotq.config.settings import Broker
from pilotq.config.site import SITE_KEYS
from pilotq.lrm import adapter
from support.basics import wait_for

from .basics import ROOT
from .lab import Lab

# These are made by pilotq, and never by its users.
_PRIVATE_CONSTRUCTORS = ("Batch", "Result")
_KNOWN_BASES = ("Exception", "PilotqError", "Executor", "Future")
_JSON_COMMANDS = (
    *("status", "status b", "status b/failed", "batches", "jobs b", "blocks", "usage", "usage b"),
    *("why b", "why b/failed", "why held", "plan --script -- true", "submit --batch more -- true", "check"),
)


def command_facts():
    context = click.Context(command_line)
    for name in ("", *command_line.list_commands(context)):
        command = command_line.get_command(context, name) if name else command_line
        yield f"command pilotq {name}".strip()
        for option in (one for one in command.params if isinstance(one, click.Option) and not one.hidden):
            for flag in option.opts + option.secondary_opts:
                subject = " ".join(filter(None, ("command pilotq", name, flag)))
                yield f"{subject} {'is a flag' if option.is_flag else 'takes a value'}"
                if option.multiple:
                    yield f"{subject} may be repeated"
                yield from (f"{subject} accepts {choice}" for choice in getattr(option.type, "choices", ()))


def setting_facts():
    yield from (f"setting broker.{key.name}" for key in dataclasses.fields(Broker))
    yield from (f"setting site.{key}" for key in SITE_KEYS)


def python_facts():
    for name in pilotq.__all__:
        value, subject = getattr(pilotq, name), f"python pilotq.{name}"
        yield subject
        if inspect.isclass(value):
            yield from _class_facts(subject, value)
    yield from (f"python pilotq.lrm.adapter.{name}" for name in adapter.__all__)
    table = (ROOT / "docs/reference/batch-systems.md").read_text().partition("## Writing an adapter")[2]
    for name, member in inspect.getmembers(adapter.Adapter, inspect.isfunction):
        if f"`{name}(" in table:
            yield from _signature_facts(f"python pilotq.lrm.adapter.Adapter.{name}", member)


def output_facts(lab):
    """Runs a small campaign, and describes the JSON, the CSV and the metrics that it gives."""
    jobs = [{"name": "done", "command": "true"}, {"name": "failed", "command": "echo no >&2; exit 3"}]
    lab.run("run --batch b", lab.jsonl([*jobs, {"name": "skipped", "command": "true", "after": ["failed"]}]), status=1)
    lab.run("submit --batch held --array 1-2 --cores 4 -- sh -c", lab.until())
    lab.wait_until("held", running=1)
    wait_for(lambda: any(one["advice"] for one in lab.json("why held")["causes"]), "its idle cores to be noticed")
    for line in _JSON_COMMANDS:
        if line == "check":
            lab.open()
        name, _, rest = line.partition(" ")
        for row in lab.run(f"{name} --json {rest}").stdout.splitlines():
            yield from (f"json {line}: {path}" for path in _paths(json.loads(row)))
    for position, column in enumerate(lab.run("jobs held --csv").stdout.splitlines()[0].split(",")):
        yield f"csv column {position} is {column}"
    for family in text_string_to_metric_families(_metrics(lab)):
        yield from (f"metric {one.name} is a {family.type} with labels {sorted(one.labels)}" for one in family.samples)


def _class_facts(subject, kind):
    yield from (f"{subject} is a {base.__name__}" for base in kind.__mro__[1:-1] if base.__name__ in _KNOWN_BASES)
    if kind.__name__ not in _PRIVATE_CONSTRUCTORS and not issubclass(kind, Exception):
        yield from _signature_facts(subject, kind)
    own = {name for base in kind.__mro__ if base.__module__.startswith("pilotq") for name in vars(base)}
    for name in sorted(own | getattr(kind, "__dataclass_fields__", {}).keys()):
        if not name.startswith("_") or name in ("__enter__", "__exit__"):
            yield f"{subject}.{name}"
            if inspect.isfunction(member := getattr(kind, name, None)) and not name.startswith("_"):
                yield from _signature_facts(f"{subject}.{name}", member)


def _signature_facts(subject, function):
    parameters = inspect.signature(function).parameters.values()
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    yield f"{subject} needs {[one.name for one in parameters if one.default is one.empty and one.kind not in variadic]}"
    for position, one in enumerate(parameters):
        if one.kind in variadic:
            yield f"{subject} takes any {one.kind.description} arguments"
        elif one.kind is not one.KEYWORD_ONLY:
            yield f"{subject} takes {one.name} at position {position}"
        else:
            yield f"{subject} takes {one.name}"


def _paths(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _paths(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _paths(item, f"{path}[]")
    elif value is not None and not path.endswith(".max_rss"):  # Short jobs have this figure only now and then.
        yield f"{path} is {'a number' if type(value) in (int, float) else type(value).__name__}"


def _metrics(lab):
    address = lab.start("web --port 0", stdout=subprocess.PIPE).stdout.readline().strip()
    token = (lab.home / "web-token").read_text().strip()
    request = urllib.request.Request(f"{address}metrics", headers={"Authorization": f"Bearer {token}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return response.read().decode()


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(sys.stderr),
        contextlib.closing(Lab(Path(folder))) as lab,
    ):
        facts = {*command_facts(), *setting_facts(), *python_facts(), *output_facts(lab)}
    print("\n".join(sorted(facts)))
