"""The reference pages that docs/generate.py writes."""

import runpy
from types import SimpleNamespace

import click
import pytest

import pilotq
from support.basics import ROOT


@pytest.fixture(scope="module")
def generate():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "docs/generate.py")))


@pytest.mark.parametrize("columns", ["40", "200"])
def test_the_pages_are_current_on_any_terminal(generate, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    stale = [path.name for path, text in generate.pages().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, f"docs/reference has stale pages ({', '.join(stale)}); run: python docs/generate.py"


def test_subcommands_are_listed_and_what_is_hidden_is_not(generate):
    options = [click.Option(["--to"], metavar="FILE|-", help="Write {name} here."), click.Option(["--x"], hidden=True)]
    pack = click.Command("pack", params=options, help="Pack them.\n\n\b\nExample:\n  pilotq servers pack")
    servers = click.Group("servers", [pack, click.Command("secret", hidden=True)])
    text = "\n".join(generate.command_reference(click.Group("pilotq", [servers])))
    assert "Its commands are [`pack`](#pilotq-servers-pack).\n### pilotq servers pack\n" in text
    assert "| `--to FILE` or `-` | Write `{name}` here. |" in text
    assert "Example:\n```sh\npilotq servers pack\n```" in text
    assert "secret" not in text and "--x" not in text


def test_every_exported_name_is_listed_with_its_inherited_methods(generate):
    paragraphs = list(generate.python_reference())
    headings = {one.lstrip("# ").strip("`") for one in paragraphs if one.startswith("#")}
    inherited = {"Executor.options", "Executor.submit", "Executor.map", "CallFuture.stdout", "CallFuture.stderr"}
    assert {*pilotq.__all__, *inherited} <= headings
    assert not [one for one in paragraphs if " at 0x" in one or str(ROOT) in one]
