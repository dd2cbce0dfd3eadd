"""Compares recorded files with the present ones, on the machine that has them."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...provenance import versions
from ...provenance.record import ALTERS, READS, Files, Role
from ...provenance.versions import GONE, Version

_FILES_PER_CALL = 20_000

Call = Callable[..., Any]  # It calls one of the functions in versions.py with a list.


@dataclass
class Finding:
    """How the files of one entry differ from the present ones."""

    changed: list[tuple[Version, Version]] = field(default_factory=list)  # Each is then and now.
    new: list[str] = field(default_factory=list)  # These now match its patterns too.
    gone: list[str] = field(default_factory=list)  # These were its declared outputs.

    def without_tidied(self, files: Files) -> "Finding":
        """Leaves out deleted files. But a folder or a glob that has lost only some has become another input."""
        present = [(old, now) for old, now in self.changed if now.size != GONE]
        has_some_left = len(self.changed) - len(present) < len(files.versions)
        return Finding(self.changed if files.patterns and has_some_left else present, self.new)


def look_at(entries: Mapping[str, Files], logs: Collection[str], call: Call) -> dict[str, Finding]:
    """Returns a finding for each token whose files differ."""
    findings: dict[str, Finding] = {}
    reads = {token: files for token, files in entries.items() if token[0] in READS}
    compared = reads | {token: files for token, files in entries.items() if token[0] in ALTERS}
    read = [(token, one) for token, files in compared.items() for one in files.versions if one.path not in logs]
    for page in _pages(read):
        for position, now in call(versions.differences, [one for _, one in page]):
            token, old = page[position]
            findings.setdefault(token, Finding()).changed.append((old, Version(*now)))

    asked = {(one, token[0] != Role.NAMED) for token, files in reads.items() for one in files.patterns}
    matches = dict(zip(asked, call(versions.all_matches, list(asked)), strict=True)) if asked else {}
    for token, files in reads.items():
        if files.patterns:
            now = {path for one in files.patterns for path in matches[one, token[0] != Role.NAMED]}
            if new := now.difference((one.path for one in files.versions), files.others, logs):
                findings.setdefault(token, Finding()).new = sorted(new)

    outputs = {token: files for token, files in entries.items() if token[0] == Role.OUTPUT}
    paths = list({one.path for files in outputs.values() for one in files.versions})
    gone = {path for page in _pages(paths) for path in call(versions.missing, page)}
    unwritten = list({one for files in outputs.values() if not files.versions for one in files.patterns})
    empty = set(call(versions.without_match, unwritten)) if unwritten else set()
    for token, files in outputs.items() if gone or empty else ():
        names = [one.path for one in files.versions if one.path in gone]
        names += (versions.literal(one) or one for one in files.patterns if one in empty and not files.versions)
        if names:
            findings[token] = Finding(gone=names)
    return findings


def _pages(items: Sequence[Any]) -> Iterator[list[Any]]:
    rest = iter(items)
    return iter(lambda: list(itertools.islice(rest, _FILES_PER_CALL)), [])
