"""The manual's sessions are run, and its other commands and its settings are parsed."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from dataclasses import fields

import click
import pytest

from pilotq.cli.main import pilotq
from pilotq.config.jobs.fields import FIELDS
from pilotq.config.settings import Broker, parse_settings
from pilotq.config.site import SITE_KEYS
from support.basics import ROOT

PAGES = {str(path.relative_to(ROOT)): path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]}
BLOCK = re.compile(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```', re.M | re.S)
SESSIONS = [
    "docs/index.md",
    *(f"docs/guides/{name}.md" for name in ("campaigns", "results", "python", "amqp", "backups")),
]


@pytest.mark.parametrize("page", SESSIONS)
def test_a_session_prints_the_lines_that_it_shows(lab, page):
    env = lab.env | {"PATH": f"{os.path.dirname(sys.executable)}:{lab.env['PATH']}"}
    for language, title, text in BLOCK.findall(PAGES[page]):
        if title == "pilotq.toml":
            lab.configure(**tomllib.loads(text)["sites"])
        elif title:
            lab.write(title, text)
        for step in re.split(r"^\$ ", text, flags=re.M)[1:] if language == "console" else ():
            command, *shown = step.replace("pilotq:job", f"{lab.namespace}:job").splitlines()
            done = subprocess.run(command, shell=True, cwd=lab.dir, env=env, capture_output=True, text=True)
            assert set(shown) <= set((done.stdout + done.stderr).splitlines()), (command, done.stdout, done.stderr)
            assert done.returncode == bool(re.search("failed[;,]", step)), (command, done.stderr)


@pytest.mark.parametrize("page", sorted(PAGES))
def test_commands_have_the_options_that_a_page_gives_them(page):
    text = PAGES[page].replace("\\\n", "")
    lines = re.findall(r"^(?:\$ )?pilotq ([a-z][^\n]*)", "".join(block for _, _, block in BLOCK.findall(text)), re.M)
    for line in lines + re.findall(r"`pilotq ([a-z][^`]*)`", BLOCK.sub("", text)):
        assert not unknown_words(pilotq, line), line


def unknown_words(command, line):
    """Returns the commands, subcommands and long options in the line that do not exist."""
    words = shlex.split(line.partition(" -- ")[0].partition(" | ")[0], comments=True)
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        name, *words = words
        if not (command := command.get_command(click.Context(command), name)):
            return {name}
    known = {"--help", *(flag for option in command.params for flag in option.opts + option.secondary_opts)}
    return set() if command.name == "redis-cli" else {word for word in words if word.startswith("--")} - known


def test_a_subcommand_is_checked_against_its_own_options():
    commands = [click.Command("pack", params=[click.Option(["--to"])]), click.Command("unpack")]
    root = click.Group("pilotq", [click.Group("servers", commands)])
    lines = ("servers", "servers --help", "servers pack --to x", "servers unpack --to x", "servers pick", "serve")
    assert [unknown_words(root, line) for line in lines] == [set(), set(), set(), {"--to"}, {"pick"}, {"serve"}]


def test_settings_on_every_page_load():
    blocks = [text for page in PAGES.values() for language, _, text in BLOCK.findall(page) if language == "toml"]
    whole = [text for text in blocks if re.match(r"(#.*\n)*\[(sites|broker)", text)]
    assert whole
    for text in whole:
        assert parse_settings(text).sites


def test_the_reference_has_every_field_and_key():
    def rows(page):
        return {name for row in re.findall(r"^\| (`.*?) \|", PAGES[page], re.M) for name in re.findall(r"`(\w+)`", row)}

    assert set(FIELDS) <= rows("docs/reference/jobs.md")
    assert {*SITE_KEYS, *(key.name for key in fields(Broker))} == rows("docs/reference/settings.md")
