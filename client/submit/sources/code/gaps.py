"""A gap is the place of one placeholder. It knows how to write a value there, and which values are safe."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from .....config.errors import BadInput

GAP = "\0"  # No command can hold this character, so it marks the gaps in a text.

_PLAIN = re.compile(r"[\w./:+-]+")
_SPECIAL_IN_DOUBLE_QUOTES = re.compile(r'["$`\\]')


class Quoting(Enum):
    NONE = auto()  # No shell reads the text.
    WORD = auto()
    ALWAYS = auto()  # Even a plain value would join what stands beside it, as in `$name{value}` or `{value}>file`.
    SINGLE = auto()
    DOUBLE = auto()
    DOUBLE_AFTER_NAME = auto()


class Allowed(Enum):
    """Each member has a pattern for the values that are safe, and advice. The later ones' advice comes first."""

    NO_SUBSCRIPT = (
        r"(?!\()[^\[]*",
        "bash could read it as an array, and run code in it; add --env 'VALUE={name}', and have the program that "
        "needs it read the environment variable VALUE itself",
    )
    NO_OPTION = (r"(?s)(?![-+]).*", "the shell would take it for an option; put -- before {name}")
    INERT = (
        r"[^'\"`$@\\;{}\x00-\x1f]*",
        "it could end a string in that program's code; pass {name} as an argument after the code, or add "
        "--env 'VALUE={name}' and have the code read the environment variable VALUE",
    )
    PLAIN = (
        _PLAIN.pattern,
        "a shell could run it there as code; add --env 'VALUE={name}', and have the program that needs it read the "
        "environment variable VALUE itself",
    )
    NO_LEADING_ZERO = (
        r"(?s)(?![-+]?0[0-9]).*",
        "the script calculates with the variable that holds it, in which a leading zero means octal; "
        "in bash write 10#$NAME in the calculation",
    )
    DIGITS = (r"[0-9]+", "a shell calculates with it there, so it must be a whole number")
    NUMBER = (
        r"[-+]?(0|[1-9][0-9]*)",
        "a shell calculates with it there, so it must be a whole number; for leading zeros write 10#{name} in bash",
    )
    NOTHING = (
        r"(?!)",
        "it would join the backslash or the variable's name before it; add --env 'VALUE={name}', and have the script "
        'read "$VALUE" instead',
    )

    def __init__(self, pattern: str, advice: str) -> None:
        self.matches, self.advice = re.compile(pattern).fullmatch, advice


@dataclass
class Gap:
    quoting: Quoting = Quoting.NONE
    allowed: tuple[Allowed, ...] = ()  # A value must match them all.
    delimiters: tuple[str, ...] = ()  # With the wrong value, its line would end one of these here-documents.

    def restrict(self, allowed: Allowed) -> None:
        self.allowed = tuple(one for one in reversed(Allowed) if one is allowed or one in self.allowed)

    def text(self, name: str, value: str) -> str:
        """Returns what to write in the gap. `name` is the placeholder's."""
        for allowed in self.allowed:
            if not allowed.matches(value):
                raise _refusal(name, value, allowed)
        if self.delimiters and any(value in delimiter for delimiter in self.delimiters):
            raise _refusal(name, value, Allowed.PLAIN)
        return _quoted(value, self.quoting)


def _refusal(name: str, value: str, allowed: Allowed) -> BadInput:
    placeholder = f"{{{name}}}"
    return BadInput(f"{placeholder} is {value[:60]!r}, and {allowed.advice.format(name=placeholder)}")


def _quoted(value: str, quoting: Quoting) -> str:
    if quoting is Quoting.NONE or (quoting is Quoting.WORD and _PLAIN.fullmatch(value)):
        return value
    if quoting in (Quoting.DOUBLE, Quoting.DOUBLE_AFTER_NAME):
        escaped = _SPECIAL_IN_DOUBLE_QUOTES.sub(r"\\\g<0>", value)
        return escaped if quoting is Quoting.DOUBLE else f'""{escaped}'
    escaped = value.replace("'", r"'\''")
    return escaped if quoting is Quoting.SINGLE else f"'{escaped}'"
