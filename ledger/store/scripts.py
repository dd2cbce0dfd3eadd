"""Assembles the ledger's Lua scripts."""

import functools
import hashlib
import json
import pkgutil
import re
from typing import Any, NamedTuple

from ...config.site import NEW_AGENT_SECONDS
from ...model.reasons import Why
from ...model.records import WAITS_KEPT
from ...model.resources import BUILT_IN
from ...model.stage import MOST_STAGES
from ...model.states import AgentState, BlockState, Instruction, JobState, RunOutcome
from ...model.transitions import BLOCK_TRANSITIONS, legal_pairs
from ...model.version import FORMAT

# Redis can't import Lua files, so these come before every script, in this order.
LIBRARY = (
    "store",
    "reasons",
    "run_times",
    "jobs",
    "dependencies",
    "holds",
    "logs",
    "agents",
    "bulk",
    "edits",
    "deferred_steps",
    "results",
)

# The Lua files use these Python names. They are replaced by literals, which cost nothing when a script runs.
_NAMES: dict[str, dict[str, Any]] = {
    **{kind.__name__: dict(kind.__members__) for kind in (JobState, BlockState, AgentState, RunOutcome, Instruction)},
    "Why": {why.name: {"code": why.name, "wording": why.value} for why in Why},
    "Constant": {
        "FORMAT": FORMAT,
        "MOST_STAGES": MOST_STAGES,
        "NEW_AGENT_SECONDS": NEW_AGENT_SECONDS,
        "RESOURCES": BUILT_IN,
        "WAITS_KEPT": WAITS_KEPT,
        "BLOCK_TRANSITIONS": dict.fromkeys(sorted(map(" ".join, legal_pairs(BLOCK_TRANSITIONS))), True),
    },
}
_NAME = re.compile(rf"\b({'|'.join(_NAMES)})\.([A-Z_]+)\b")


class Script(NamedTuple):
    source: bytes
    digest: str


@functools.cache
def script(name: str) -> Script:
    """Returns a script with the library before it. `name` is a path under `lua/`, such as `agent/sync`."""
    source = "\n".join([*(source_of(f"library/{part}") for part in LIBRARY), source_of(name)]).encode()
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest())


@functools.cache
def source_of(name: str) -> str:
    text = (pkgutil.get_data(__package__, f"../lua/{name}.lua") or b"").decode()
    return _NAME.sub(lambda found: _literal(_NAMES[found[1]][found[2]]), text)


def _literal(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"[{_literal(key)}] = {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple):
        return "{" + ", ".join(map(_literal, value)) + "}"
    return json.dumps(value)
