"""The base class of adapters. An adapter builds a batch system's commands and parses their output, but runs none."""

import math
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from ..config.errors import BadInput
from ..config.site import Site
from ..remote.errors import SiteError
from ..remote.outcome import Outcome
from .allocation.base import Allocation, JobShare
from .model import BlockRequest, BlockStatus

__all__ = [
    "Adapter",
    "Allocation",
    "BadInput",
    "BlockRequest",
    "BlockStatus",
    "ContactStore",
    "JobShare",
    "Listed",
    "Outcome",
    "Reserved",
    "Site",
    "SiteError",
    "clock",
    "last_match",
    "mebibytes",
    "nonblank_lines",
    "stated",
    "unreadable",
]

_ANSWER_LOST = re.compile(
    r"time[d ]*out|send/recv|zero bytes|receiv|connection (reset|closed)|broken pipe|end of file|premature end", re.I
)


_ONLY_FOR_SOME = ("image", "volumes", "context")


class Reserved:
    """The reasons why a directive may be forbidden, as they appear in error messages."""

    NAMED = "blocks are found by their names"
    SIZED = "pilotq sizes blocks; set cores_per_node, max_block_nodes or node_granularity"
    TIMED = "pilotq chooses a block's length; set max_block_time"
    ONCE = "a block is one job that runs once"
    LOGGED = "a block's output goes to its log"


class Listed(NamedTuple):
    """One job in a listing."""

    name: str
    status: BlockStatus


class ContactStore(NamedTuple):
    """A batch system's own place for secrets. It holds the contact file, which otherwise lies in the workdir."""

    path: str  # Agents find the file here.
    write_argv: list[str]  # This command reads it from stdin.
    remove_argv: list[str]


@dataclass(frozen=True)
class Adapter(ABC):
    site: Site

    prefix: ClassVar[str] = ""  # Each directive line starts with this, such as "#SBATCH".
    # A word that matches this needs no quoting in a directive. Batch systems differ in how they quote other words.
    plain: ClassVar[str] = r"[\w.,:=/@+-]+"
    launchers: ClassVar[tuple[str, ...]] = ("single",)  # These launchers work here. The first is the default.
    wall_granularity: ClassVar[int] = 1  # Walltimes are rounded up to a multiple of this many seconds.
    unsupported: ClassVar[tuple[str, ...]] = ("parallel_environment",)  # A site may not use these settings.
    own_settings: ClassVar[tuple[str, ...]] = ()  # It takes these of the settings that are only for some systems.
    reserved: ClassVar[Mapping[str, str]] = {}  # This maps the pattern of each forbidden directive to the reason.
    gone: ClassVar[str] = "(?!)"  # This matches a line of output that says a job is unknown or has ended.
    dying: ClassVar[str] = "(?!)"  # This matches a line of output that says a job is being cancelled.
    one_machine: ClassVar[bool] = False  # If this is true, one agent offers all of a block's nodes.
    submits_blocks: ClassVar[bool] = True  # If this is false, the user starts the agents.
    several_queues: ClassVar[bool] = True  # `options` passes on a `queue` that lists several, with commas.
    # A plug-in reads the nodes, cores and end of its allocations with this, and tells jobs of their own share.
    allocation: ClassVar[type[Allocation] | None] = None

    @abstractmethod
    def options(self, request: BlockRequest) -> list[list[str]]:
        """Returns the submit command's options for this request, each as a list of the option and its value."""

    @abstractmethod
    def submit_argv(self, request: BlockRequest) -> list[str]:
        """Returns the submit command, which runs in `ID.sh`'s folder. It must include `self.arguments(request)`."""

    @abstractmethod
    def parse_id(self, stdout: str) -> str | None:
        """Returns the new job's id from the submit command's output, or None if there is none."""

    @abstractmethod
    def status_argv(self, blocks: Mapping[str, str | None], user: str) -> list[str]:
        """Returns one command that lists at least these blocks. `blocks` maps each name to its id, if that is known."""

    @abstractmethod
    def parse_status(self, outcome: Outcome) -> list[Listed]:
        """Returns the jobs in a listing. Raises `unreadable(outcome)` if the listing failed or is malformed."""

    @abstractmethod
    def cancel_argv(self, lrm_ids: Sequence[str]) -> list[str]:
        """Returns one command that cancels these jobs with a signal that agents can catch."""

    def trial_argv(self, request: BlockRequest) -> list[str] | None:
        """Returns a command that reads a script from stdin, and fails if the batch system would refuse it."""
        return None

    def takes_ranges(self) -> bool:
        """Says whether `options` passes on a request's `fewest_nodes` and `shortest`."""
        return False

    def read_grant(self, request: BlockRequest) -> list[str]:
        """Returns the script's lines that set `pq_nodes` and `pq_walltime`, if the request has a range of them."""
        return []

    def preamble(self, request: BlockRequest) -> list[str]:
        """Returns lines that the script runs before the site's `setup`."""
        return []

    def contact_store(self) -> ContactStore | None:
        """Returns the batch system's place for the contact file, if it has one."""
        return None

    def grants_parts(self) -> bool:
        """Says whether `options` asks for no more than the site's `cores_per_node`, which is less for a small block."""
        return False

    def takes_nodes_back(self) -> bool:
        """Says whether `give_back_argv` works, and leaves the agents of the other nodes running."""
        return False

    def renumbers_nodes(self) -> bool:
        """Says whether a job on the remaining nodes can no longer start tasks on the others."""
        return False

    def give_back_argv(self, lrm_id: str, hosts: Sequence[str]) -> list[str]:
        """Returns a command that takes these hosts out of a running job. The job's first host is never among them."""
        raise NotImplementedError

    def submit_variables(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Picks out the user's variables that the submit command would obey. They are kept in `site.submit_env`."""
        return {}

    def explain_argv(self, lrm_id: str) -> list[str] | None:
        """Returns a command that explains why a job is waiting, or None if the batch system has none."""
        return None

    def parse_explanation(self, outcome: Outcome) -> str:
        return outcome.stdout.strip()

    def submit_input(self, request: BlockRequest, script: str) -> str | None:
        """Returns the text that the submit command reads from stdin, if any."""
        return None

    def refused(self, outcome: Outcome) -> bool:
        """Checks whether a submit command that printed no id definitely created no job."""
        return outcome.status != 0 and not _killed(outcome) and not _ANSWER_LOST.search(outcome.stderr + outcome.stdout)

    def succeeded(self, outcome: Outcome) -> bool:
        """Checks whether a command worked, or complained only of jobs that are gone."""
        return outcome.status == 0 or (not _killed(outcome) and _says_only(self.gone, outcome.stderr))

    def cancelled(self, outcome: Outcome) -> bool:
        """Checks whether every job is ending or gone. It reads stdout too, because some commands print errors there."""
        said = f"{outcome.stdout}\n{outcome.stderr}"
        return outcome.status == 0 or (not _killed(outcome) and _says_only(f"{self.gone}|{self.dying}", said))

    def defaults(self) -> dict[str, Any]:
        """Returns the settings whose default is different with this batch system."""
        return {}

    def effective(self) -> Site:
        """Returns the site with the limits that this adapter implies."""
        site, step = self.site, self.wall_granularity
        if site.max_block_time and step > 1:
            site = replace(site, max_block_time=max(site.max_block_time // step, 1.0) * step)
        site = replace(site, poll_interval=max(site.poll_interval, site.min_poll_interval))
        if self._single_node() and site.max_block_nodes is None and site.node_granularity == 1:
            site = replace(site, max_block_nodes=1)
        return site

    def check(self) -> None:
        """Raises BadInput for a setting that this batch system can't honour."""
        site = self.site
        for key in (*self.unsupported, *(key for key in _ONLY_FOR_SOME if key not in self.own_settings)):
            if getattr(site, key):
                raise BadInput(f'{key} has no meaning with lrm = "{site.lrm}"; remove it')
        if "," in (site.queue or "") and not self.several_queues:
            raise BadInput(f"a job of {site.lrm} goes to one queue; declare a site for each")
        if site.shared_nodes and "shared_nodes" in site.stated and site.exclusive:
            raise BadInput("shared_nodes and exclusive contradict each other; remove one")
        if site.min_block_time > (self.effective().max_block_time or math.inf):
            raise BadInput("min_block_time is longer than max_block_time; lower the first, or raise the second")
        if site.launcher and site.launcher not in self.launchers:
            raise BadInput(f"launcher {site.launcher!r} does not work with {site.lrm}; use {', '.join(self.launchers)}")
        if self._single_node() and self.effective().widest_block > 1:
            cause = 'launcher = "single"' if len(self.launchers) > 1 else site.lrm
            raise BadInput(f"with {cause} a block has one node; remove max_block_nodes and node_granularity")
        for pattern, why in self.reserved.items():
            if found := self.directive(pattern):
                raise BadInput(f"directives: {found[0].strip()!r} is not allowed, because {why}")

    def for_request(self, request: BlockRequest) -> "Adapter":
        """Returns the adapter that words this request. For a block under a node, its site has nodes of that size."""
        return replace(self, site=self.site.with_node(request.part)) if request.part else self

    def launcher(self, nodes: int) -> str:
        return self.site.launcher or ("single" if nodes == 1 else self.launchers[0])

    def header(self, request: BlockRequest) -> list[str]:
        """Returns the script's directives. The user's come last, so that they override pilotq's."""
        ours = [shlex.join(option).replace("'", '"') for option in self.options(request) if self._is_plain(option)]
        return [f"{self.prefix} {line}" for line in ours + self.directives()]

    def arguments(self, request: BlockRequest) -> list[str]:
        """Returns the options that would need quoting in a directive, and so go on the command line instead."""
        return [word for option in self.options(request) if not self._is_plain(option) for word in option]

    def output(self, request: BlockRequest) -> str:
        """Returns the file for the batch system's own messages. Normally it is the log that the script writes too."""
        # Batch systems expand these characters in the whole path, and then fail to open it.
        return "/dev/null" if re.search(r"[%$\\]", self.site.workdir) else f"{request.id}.log"

    def directives(self) -> list[str]:
        """Returns the user's directives, without prefixes and comments."""
        lines = [line.removeprefix(self.prefix).strip() for line in nonblank_lines("\n".join(self.site.directives))]
        return [line for line in lines if line and not line.startswith("#")]

    def directive(self, pattern: str) -> re.Match[str] | None:
        """Searches the user's directives for a word that starts with this pattern."""
        return re.search(rf"(?:^|\s)(?:{pattern})", "\n".join(self.directives()), re.M)

    def rounded(self, walltime: float | None) -> int | None:
        """Returns the walltime in seconds, rounded up to the batch system's granularity."""
        step = self.wall_granularity
        return None if walltime is None else max(math.ceil(walltime / step), 1) * step

    def _is_plain(self, option: Sequence[str]) -> bool:
        return all(re.fullmatch(self.plain, word, re.ASCII) for word in option)

    def _single_node(self) -> bool:
        return not self.one_machine and (self.site.launcher or self.launchers[0]) == "single"


def stated(*options: tuple[str, object]) -> list[list[str]]:
    """Returns the options that have a value. A name that ends in `=` is joined to its value, and True means a flag."""
    return [
        (name.split() if value is True else _with_value(name.split(), str(value))) for name, value in options if value
    ]


def unreadable(outcome: Outcome) -> SiteError:
    return SiteError(outcome.words() if outcome.status else f"unreadable listing: {outcome.words()}")


def nonblank_lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def last_match(pattern: str, text: str) -> str | None:
    """Returns the pattern's group from the last line that matches in full. Some sites print warnings around an id."""
    matches = [match for line in nonblank_lines(text) if (match := re.fullmatch(pattern, line, re.ASCII))]
    return matches[-1][1] if matches else None


def clock(seconds: float | None) -> str | None:
    return None if seconds is None else f"{seconds // 3600:02.0f}:{seconds // 60 % 60:02.0f}:{seconds % 60:02.0f}"


def mebibytes(size: float | None) -> int | None:
    return None if size is None else math.ceil(size / (1 << 20))


def _killed(outcome: Outcome) -> bool:
    return 128 < outcome.status < 128 + 16


def _says_only(pattern: str, text: str) -> bool:
    lines = nonblank_lines(text)
    return bool(lines) and all(re.search(pattern, line) for line in lines)


def _with_value(words: list[str], value: str) -> list[str]:
    return [*words[:-1], words[-1] + value] if words[-1].endswith("=") else [*words, value]
