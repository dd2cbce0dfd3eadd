"""Everything that the last release's manual offered to programs is still offered."""

from pathlib import Path

import pytest

from support import interface

RELEASED = Path(__file__).with_name("interface.txt").read_text().splitlines()


def missing(present, *kinds):
    released = {fact for fact in RELEASED if fact.startswith(kinds)}
    assert released
    return sorted(released - set(present))


@pytest.mark.parametrize(
    ("kind", "facts"),
    [("command", interface.command_facts), ("setting", interface.setting_facts), ("python", interface.python_facts)],
)
def test_commands_settings_and_python_names_are_kept(kind, facts):
    assert missing(facts(), kind) == []


def test_json_fields_csv_columns_and_metrics_are_kept(lab):
    assert missing(interface.output_facts(lab), "json", "csv", "metric") == []
