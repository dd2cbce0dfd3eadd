"""Fills a job's arguments into a parallel line's command."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...config.errors import BadInput

_PLAIN = re.compile(r"[\w.+/-]+", re.ASCII)
_MARK = "\0"  # No word of a command line can hold this, so it can stand for a replacement string.


def quoted(value: str) -> str:
    """Quotes as GNU parallel does, so that --dry-run and the job log show the same lines."""
    if _PLAIN.fullmatch(value):
        return value
    parts = value.split("'")
    inner = "'\"'\"'".join(parts)
    return f"'{inner}'".removeprefix("''").removesuffix("''") or "''"


def _without_extension(value: str) -> str:
    return re.sub(r"\.[^/.]*$", "", value, count=1)


def _basename(value: str) -> str:
    return re.sub(r".*/", "", value, count=1)


def _dirname(value: str) -> str:
    folder, slash, _ = (value.rstrip("/") or value[:1]).rpartition("/")
    return folder.rstrip("/") or slash or "."


_CHANGES: dict[str, Callable[[str], str]] = {
    "": str,
    ".": _without_extension,
    "/": _basename,
    "//": _dirname,
    "/.": lambda value: _without_extension(_basename(value)),
}


class _Slot(NamedTuple):
    position: int  # Zero stands for all the arguments, and a negative one counts from the end.
    change: str  # This is a key of _CHANGES, or # for the job's number.

    def values(self, arguments: Sequence[str], number: int) -> list[str]:
        if self.change == "#":
            return [str(number)]
        start = self.position - (self.position > 0)
        chosen = arguments if not self.position else arguments[start:][:1] if -start <= len(arguments) else ()
        return [_CHANGES[self.change](value) for value in chosen]


class Style(NamedTuple):
    replace: str = "{}"
    quote_words: bool = False  # Each word of the command stays one word.
    repeat_context: bool = False  # The word around a replacement string is repeated for each argument.


class Command:
    def __init__(self, words: Sequence[str], columns: Sequence[str], style: Style, *, is_tag: bool = False) -> None:
        self._style, self._slots = style, list[_Slot]()
        for found in filter(None, (re.search(r"\{=.*=\}|\{-?\d+=.*=\}|\{%\}", " ".join(words), re.S),)):
            raise BadInput(f"the replacement string {'{%}' if found[0] == '{%}' else '{= =}'} is not supported")
        names = "".join(f"{re.escape(name)}|" for name in sorted(filter(None, columns), key=len, reverse=True))
        pattern = re.compile(rf"({re.escape(style.replace)})|\{{(?:({names}-?\d{{1,9}})|(?!\}}))(\.|/|//|/\.|#|)\}}")

        def mark(match: re.Match[str]) -> str:
            name = match[2] or "0"
            self._slots.append(_Slot(columns.index(name) + 1 if name in columns else int(name), match[3] or ""))
            return f"{_MARK}{len(self._slots) - 1}{_MARK}"

        self._words = [pattern.sub(mark, word) for word in words]
        if not self._slots and not is_tag:
            self._words.append(pattern.sub(mark, style.replace))
        # Where an argument is the program itself, the arguments are shell code.
        self._raw = is_tag or bool(re.match(rf"[^ \t\n=]*{_MARK}", " ".join(self._words)))

    def line(self, arguments: Sequence[str], number: int) -> str:
        if self._style.quote_words:
            return " ".join(quoted(one) for word in self._words for one in self._spread(word, arguments, number, str))
        quote = str if self._raw else quoted
        pieces = re.split(r"([ \t\n])", " ".join(self._words))
        return "".join(" ".join(self._spread(piece, arguments, number, quote)) for piece in pieces)

    def _spread(self, word: str, arguments: Sequence[str], number: int, quote: Callable[[str], str]) -> list[str]:
        """Returns the words that this one becomes."""
        parts = word.split(_MARK)
        slots = [self._slots[int(index)] for index in parts[1::2]]
        repeats = self._style.repeat_context and any(not slot.position and slot.change != "#" for slot in slots)
        words = []
        for own in ([one] for one in arguments) if repeats and arguments else [arguments]:
            words.append(parts[0])
            for slot, text in zip(slots, parts[2::2], strict=True):
                first, *others = [*map(quote, slot.values(arguments if slot.position else own, number))] or [""]
                words[-1:] = [words[-1] + first, *others]
                words[-1] += text
        return words
