"""The Lua scripts as they are sent to Redis."""

import re

import pytest

from pilotq.ledger.store import scripts
from pilotq.model.reasons import Why
from support.lua import FOLDER, script_names

SOURCES = {str(path.relative_to(FOLDER)): path.read_text() for path in sorted(FOLDER.glob("*/*.lua"))}


@pytest.mark.parametrize("name", script_names())
def test_every_state_and_reason_that_a_script_names_exists(name):
    assert not re.findall(rb"\b[A-Z][a-z]\w+\.[A-Z_]+\b", scripts.script(name).source)


def test_the_reasons_that_lua_puts_into_words_have_only_plain_fields():
    used = {name for text in SOURCES.values() for name in re.findall(r"Why\.([A-Z_]+)", text)}
    assert used
    assert [name for name in used if re.search(r"\{[^}]*[^A-Za-z}][^}]*\}", Why[name].value)] == []


def test_lines_are_as_short_as_in_python():
    assert [name for name, text in SOURCES.items() if max(map(len, text.splitlines())) > 120] == []
