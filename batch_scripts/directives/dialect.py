"""What each batch system's reader of directives provides, and the parts that they share."""

import contextlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

from ...config.errors import BadInput
from ...config.variables import without_secrets
from ...lrm.allocation.base import JobShare
from .request import Choice, Identity, Request

HOST = "\0"  # In a path, this stands for the job's node, which is not known until it starts.

SITE_DECIDES = "the site's settings decide that for all its blocks"
NO_MAIL = "pilotq sends no mail; see --on-end"
NO_EFFECT = "it only tunes how the batch system places, orders or records jobs"


class Directive(NamedTuple):
    origin: str  # Messages show this, such as "job.sh, line 3".
    words: list[str]


class Option(NamedTuple):
    name: str
    value: str
    origin: str = ""

    def note(self, why: str) -> str:
        """The value is left out, because it may be an address or a secret."""
        return f"{self.label} does not apply: {why}"

    @property
    def label(self) -> str:
        return f"{self.origin}{': ' if self.origin else ''}{self.name}"

    def choice(self, kind: str = "", *, is_required: bool = False) -> Choice:
        return Choice(kind or re.escape(self.name), self.value, self.label, is_required)


class BadOption(BadInput):
    def __init__(self, option: Option, cause: str) -> None:
        super().__init__(": ".join(filter(None, (option.origin, option.name, cause))))
        self.option = option


class Place(NamedTuple):
    """Where a job runs, and where it came from."""

    share: JobShare
    submit_folder: str
    submit_host: str
    write: Callable[[str], str]  # This stores the text in a file, and returns its path.
    time_limit: float | None = None
    attempt: int = 1


class Dialect(ABC):
    lrm: ClassVar[tuple[str, ...]]  # These are the batch systems that read it. The first is its stored name.
    marker: ClassVar[str]
    id_variables: ClassVar[tuple[str, ...]]
    index_variables: ClassVar[tuple[str, ...]]
    array_variables: ClassVar[str] = "(?!)"  # This pattern finds those that describe the whole array.
    has_steps: ClassVar[bool] = False  # Its scripts start their programs with srun.
    has_own_scratch: ClassVar[bool] = False  # Every job has a TMPDIR of its own.
    commands: ClassVar[Mapping[str, str]] = {}  # Its scripts may call these, wherever they run.
    shell_yields: ClassVar[bool] = False  # The shell that a directive names gives way to a script's #! line.
    reads_whole_script: ClassVar[bool] = False  # Otherwise directives count only above the first command.

    @abstractmethod
    def request(self, directives: Sequence[Directive], environ: Mapping[str, str]) -> Request:
        """Returns what the directives ask for. Each one applies, or can't change the result and is noted, or raises."""

    @abstractmethod
    def variables(self, request: Request, job: Identity) -> Mapping[str, object]:
        """Returns the variables that are known at submission. One whose value is None is left out."""

    @abstractmethod
    def place_variables(self, place: Place) -> Mapping[str, object]:
        """Returns the variables that describe the job's nodes."""

    @abstractmethod
    def path(self, request: Request, stream: str, job: Identity) -> str:
        """Returns a stream's file, with its pattern filled in."""


def unsupported(advice: str = "") -> BadInput:
    return BadInput(f"pilotq can't apply this, and the result may depend on it; {advice or 'remove it'}")


@contextlib.contextmanager
def reading(option: Option) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadOption(option, str(error)) from None


def single_dash_options(directives: Iterable[Directive], *, joined: str = "") -> Iterator[Option]:
    """Reads options such as `-pe smp 4`. The letters in `joined` may have their value in the same word."""
    for origin, words in directives:
        groups: list[list[str]] = []
        for word in words:
            if re.match(r"-+[A-Za-z]", word):
                groups.append([word[:2], word[2:]] if word[1] in joined and word[2:] else [word])
            elif groups:
                groups[-1].append(word)
            else:
                raise BadInput(f"{origin}: {word[:40]!r} is not an option; start it with -")
        yield from (Option(name, " ".join(values), origin) for name, *values in groups)


def named_variables(text: str, environ: Mapping[str, str]) -> dict[str, str]:
    """Reads a list such as `A,B=1`, in which a bare name has the submitter's value."""
    known, named = without_secrets(environ), {}
    for item in re.findall(r"""(?:[^,"']|"[^"]*"|'[^']*'|["'])+""", text):
        name, equals, value = item.strip().partition("=")
        if equals:
            named[name] = value[1:-1] if len(value) > 1 and value[0] == value[-1] in "\"'" else value
        elif name in known:
            named[name] = known[name]
    return named


def with_variables(pattern: str, values: Mapping[str, object]) -> str:
    """Fills in `$NAME` and `${NAME}`, for the given names only."""
    names = "|".join(sorted(values, key=len, reverse=True))
    return re.sub(rf"\$(?:({names})|\{{({names})\}})", lambda match: str(values[match[1] or match[2]]), pattern)


def is_folder(path: str) -> bool:
    return path.endswith("/") or os.path.isdir(path)
