"""Makes text from jobs, users and batch systems fit to be shown or stored. It does no I/O."""

import re

_CODES = re.compile(
    r"""
    (?:\x1b\[|\x9b) [0-?]* [ -/]* (?:[@-~]|$)                    # Colours and cursor movements.
    | \x1b[]PX^_] [^\x07\x1b\x9c\n]* (?:\x07|\x1b\\|\x9c)?       # Titles, links and other strings.
    | \x1b [ -/]* [0-~]?                                         # Character sets and short codes.
    | [\x00-\x07\x0b\x0c\x0e-\x1f\x7f-\x9f]
    """,
    re.VERBOSE,
)


_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def encodable(text: str) -> str:
    """Writes out the bytes that are not UTF-8, as in a file's name, so that the text can be encoded."""
    return text.encode(errors="backslashreplace").decode()


def plain(text: str) -> str:
    """Writes out control characters too, so that the text can't control a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def strip_codes(text: str) -> str:
    """Removes terminal codes. Of a line that was redrawn, such as a progress bar, only the last version stays."""
    text = _CODES.sub("", text)
    return "\n".join(map(_last_drawn, text.split("\n"))) if "\r" in text or "\b" in text else text


def _last_drawn(line: str) -> str:
    kept: list[str] = []
    for letter in line.rstrip("\r\b").rpartition("\r")[2]:
        if letter != "\b":
            kept.append(letter)
        elif kept:
            kept.pop()
    return "".join(kept)
