"""The form of a run's record. It does no I/O.

A record is a line of tokens. Each is a role's letter and the digest of an entry, which its batch stores only once.
"""

import base64
import hashlib
import json
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from .versions import Version


class Role(StrEnum):
    PLACE = "p"  # Its entry has the folder, the state of git, and the variables that describe the run's share.
    VARIABLES = "e"  # Its entry has the variables that the site added to the submitter's.
    USED = "u"  # Its entry has the variables and unforeseen modules that a Python call used, and whether it read argv.
    PROGRAM = "x"
    READ = "d"  # It is declared, or the command surely reads it.
    NAMED = "r"  # The command names it, and it did not change during the run.
    OUTPUT = "o"  # It is declared.
    WRITTEN = "w"
    CHANGED = "c"  # It existed, and changed or vanished during the run. That is taken for the run's own doing.
    GROWN = "a"  # The same, but it only got longer.
    APPENDED = "l"  # The command surely appends to it.


READS = (Role.PROGRAM, Role.READ, Role.NAMED)
ALTERS = (Role.CHANGED, Role.GROWN)
REWRITES = (*ALTERS, Role.APPENDED)  # What the run left may depend on what was there.
WRITES = (Role.OUTPUT, Role.WRITTEN, *REWRITES)


class Files(NamedTuple):
    """The entry of every role in `READS` and `WRITES`."""

    versions: Sequence[Version]
    patterns: Sequence[str] = ()  # The files are what these globs and folders stood for.
    others: Sequence[str] = ()  # These matched too, but only came or changed during the run.
    is_staged: bool = False  # The paths are those on the submitter's machine, and the run had copies.
    word: str | None = None  # The submitter's PATH led from this word to the program.


def encode(role: Role, entry: Files | dict[str, Any]) -> tuple[str, str]:
    """Returns the token, and the text to store under it."""
    text = json.dumps(entry, separators=(",", ":"))
    digest = hashlib.blake2b(text.encode(), digest_size=9).digest()
    return role + base64.urlsafe_b64encode(digest).decode(), text


def decode(token: str, text: str) -> Files | dict[str, Any]:
    entry = json.loads(text)
    if token[0] in (Role.PLACE, Role.VARIABLES, Role.USED):
        return dict(entry)
    return Files(list(map(Version._make, entry[0])), *entry[1:])
