"""Reads options as Slurm's commands do. Python's getopt can't read an option whose value may be left out."""

import re
from collections.abc import Sequence

from ...config.errors import BadInput
from .dialect import Option


class UsageError(BadInput):
    """An option is unknown or incomplete."""


class Options:
    """`table` has a word for each option: its long name, `/` and its letter, and `=` or `?` if it takes a value."""

    def __init__(self, table: str) -> None:
        rows = re.findall(r"([\w-]+)(?:/(\w))?([=?]?)", table)
        self._takes = {name: takes for name, _, takes in rows}
        self._letters = {letter: name for name, letter, _ in rows if letter}

    def __contains__(self, name: str) -> bool:
        return name.removeprefix("--") in self._takes

    def parse(
        self, words: Sequence[str], origin: str = "", *, mixed: bool = False, with_unknown: bool = False
    ) -> tuple[list[Option], list[str]]:
        """Returns the options by their long names, and the other words. Unless `mixed`, the first of those ends it."""
        options: list[Option] = []
        others: list[str] = []
        left = list(reversed(words))
        while left and (word := left.pop()) != "--":
            name, _, value = word.partition("=")
            if with_unknown and word.startswith("--") and not any(one.startswith(name[2:]) for one in self._takes):
                options.append(Option(name, value, origin))
            elif word.startswith("--"):
                options.append(Option(*self._long(word, left), origin))
            elif word.startswith("-") and word != "-":
                options.append(Option(*self._short(word, left), origin))
            else:
                others.append(word)
                if not mixed:
                    break
        return options, [*others, *reversed(left)]

    def _long(self, word: str, left: list[str]) -> tuple[str, str]:
        typed, equals, value = word[2:].partition("=")
        names = [typed] if typed in self._takes else [name for name in self._takes if name.startswith(typed)]
        if not names:
            raise UsageError(f"unrecognized option '--{typed[:60]}'")
        if len(names) > 1:
            raise UsageError(f"option '--{typed}' is ambiguous; possibilities: --{' --'.join(names)}")
        name, takes = f"--{names[0]}", self._takes[names[0]]
        if equals and not takes:
            raise UsageError(f"option '{name}' doesn't allow an argument")
        if takes == "=" and not equals:
            if not left:
                raise UsageError(f"option '{name}' requires an argument")
            value = left.pop()
        return name, value

    def _short(self, word: str, left: list[str]) -> tuple[str, str]:
        letter, value = word[1], word[2:]
        if letter not in self._letters:
            raise UsageError(f"invalid option -- '{letter}'")
        name = self._letters[letter]
        if not self._takes[name] and value:
            left.append(f"-{value}")
            value = ""
        elif self._takes[name] == "=" and not value:
            if not left:
                raise UsageError(f"option requires an argument -- '{letter}'")
            value = left.pop()
        return f"--{name}", value
