"""Handles the placeholders in a file: a template's `_TOKEN_`s, and environment variables."""

import re
from collections.abc import Mapping

from .document import Element
from .report import Report

_TOKEN = re.compile(r"(?<![A-Za-z0-9_])_[A-Z][A-Z0-9_]{0,60}_(?![A-Za-z0-9_])")
_VARIABLE = re.compile(r"\{env\.(\w+)\}|\$\{(\w+)\}|\$([A-Za-z_]\w*)|(\{[A-Za-z_][\w.]*\})", re.ASCII)


class Unfilled(Exception):
    """A variable can't be filled in. The message says why, and how to fix it."""


def refuse_tokens(root: Element, report: Report) -> None:
    lines: dict[str, int] = {}
    stack = [root]
    while stack:
        element = stack.pop()
        stack += reversed(element.children)
        values = [value for name, value in element.attributes.items() if name != "key"]
        for token in _TOKEN.findall(" ".join([element.text, *values])):
            lines.setdefault(token, element.line)
    if lines:
        tokens = ", ".join(f"{token} (line {line})" for token, line in list(lines.items())[:20])
        raise report.error(min(lines.values()), f"this is a template; put your own values in place of {tokens}")


def expand(text: str, environment: Mapping[str, str]) -> tuple[str, list[str]]:
    """Returns the text with its variables filled in, and the names of those variables."""
    used = []

    def value(match: re.Match[str]) -> str:
        if match[4]:
            raise Unfilled(f"{match[4][:80]} is a variable of Swift's; write its value in its place")
        name = match[1] or match[2] or match[3]
        if not environment.get(name):
            raise Unfilled(f"${name[:80]} is not set; set it and import again, or write its value in its place")
        used.append(name)
        return environment[name]

    return _VARIABLE.sub(value, text), used
