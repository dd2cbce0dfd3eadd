"""Quotes text for bash."""

import re
import shlex
from collections.abc import Iterable

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_HOME = re.compile(r"~[\w.-]*(?=/|$)", re.ASCII)


def quote(text: str) -> str:
    """Quotes text as one word on one line, because Grid Engine and LSF look for directives on every line."""
    if not _CONTROL.search(text):
        return shlex.quote(text)
    return "$'" + re.sub(r"[\x00-\x1f\x7f'\\]", lambda match: f"\\x{ord(match[0]):02x}", text) + "'"


def join(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))


def quote_path(path: str) -> str:
    """Works like `quote`, but a leading `~` still means the home folder."""
    home = _HOME.match(path)
    return f"{home[0]}/{quote(path[home.end() + 1 :])}" if home else quote(path)
