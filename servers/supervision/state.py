"""What commands and the supervisor tell each other. All of it is in files, so it works between hosts too.

request.json   Commands write what should run.
state.N.json   Supervisor number N writes what is running. The highest number is current, and has replaced the others.
heartbeat      The supervisor keeps changing this while it runs.
asked          A command changes this whenever it needs the servers.
stop           A command writes the number of the supervisor that should stop.
claim          A command keeps changing this while it waits to run the servers, so that no reader starts them first.
"""

import json
import os
import re
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ...config.errors import BadInput
from ...model.version import FILE_FORMAT
from .. import files
from .process import Host, Process

SERVERS = ("redis", "rabbitmq")
# A supervisor whose heartbeat doesn't change for this many seconds, by the watcher's own clock, is presumed dead.
SILENCE = 15.0

_STATE_FILE = re.compile(r"state\.(\d+)\.json")
_STORED_NAME = "own_servers"  # This is what the files call `external_servers`.


@dataclass
class Request:
    # This is the contact file's text for the user's own servers, or empty for private ones.
    external_servers: str = field(default="", repr=False)
    programs: dict[str, str] = field(default_factory=dict)
    path: str = ""  # RabbitMQ's script finds Erlang on this PATH.
    listen: list[str] = field(default_factory=list)
    scheduler: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict, repr=False)
    umask: int = 0o077
    ports: list[int] = field(default_factory=list)  # These are the first and the last that are allowed.
    temporary: bool = False  # It all stops when the commands that hold it have ended.
    ledger_only: bool = False
    in_allocation: bool = False  # The scheduler was asked for from inside a batch job.

    @classmethod
    def read(cls, home: Path) -> "Request | None":
        data = _load(request_path(home), cls)
        return cls(**data) if data else None

    def write(self, home: Path) -> None:
        files.write(request_path(home), _dump(self))


@dataclass
class State:
    number: int
    host: Host
    supervisor: Process
    external_servers: str = field(default="", repr=False)
    phase: Literal["starting", "up", "stopping", "stopped"] = "starting"
    children: dict[str, Process] = field(default_factory=dict)
    listen: list[str] = field(default_factory=list)  # These are the names as requested, before they are resolved.
    bound: dict[str, list[str]] = field(default_factory=dict)  # Each running server listens with TLS on these.
    keeps_scheduler: bool = False
    unfenced: bool = False  # This is true while a host that is presumed dead may still have the data open.
    failures: int = 0
    error: str = ""
    home: str = ""
    ports: list[int] = field(default_factory=list)
    temporary: bool = False
    ledger_only: bool = False
    in_allocation: bool = False  # The latest scheduler, also of an earlier supervisor, ran inside a batch job.
    is_damaged: bool = False  # Redis has refused its own files.
    scheduler_crashes: int = 0  # So many times in a row, it has failed soon after its start.

    @property
    def servers(self) -> tuple[str, ...]:
        return () if self.external_servers else SERVERS[:1] if self.ledger_only else SERVERS

    def write(self, home: Path, *, exclusive: bool = False) -> None:
        files.write(state_path(home, self.number), _dump(self), exclusive=exclusive)

    def living(self) -> dict[str, Process]:
        """Returns the recorded processes that are running on this host."""
        everyone = {"supervisor": self.supervisor, **self.children} if self.host.is_this_boot else {}
        return {name: process for name, process in everyone.items() if process.alive}


def request_path(home: Path) -> Path:
    return files.servers_folder(home) / "request.json"


def state_path(home: Path, number: int) -> Path:
    return files.servers_folder(home) / f"state.{number}.json"


def numbers(home: Path) -> list[int]:
    try:
        names = os.listdir(files.servers_folder(home))
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(int(match[1]) for name in names if (match := _STATE_FILE.fullmatch(name)))


def read_state(home: Path, number: int) -> State | None:
    data = _load(state_path(home, number), State)
    if not data:
        return None
    data.update(host=Host(*data["host"]), supervisor=Process(*data["supervisor"]))
    data["children"] = {name: Process(*process) for name, process in data["children"].items()}
    state = State(**data)
    if state.host.is_this_boot and state.home not in ("", str(home)) and not is_same_folder(state.home, home):
        # This is a copy of another home, so the processes that it names are not its own.
        return replace(state, phase="stopped", children={}, supervisor=Process(state.supervisor.pid, -1))
    return state


def is_same_folder(one: str | Path, other: str | Path) -> bool:
    return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)


def current_state(home: Path) -> State | None:
    return next(filter(None, (read_state(home, number) for number in reversed(numbers(home)))), None)


class Watch:
    """Notices changes of a small file, and times them with this process's clock alone."""

    def __init__(self, home: Path, name: str) -> None:
        self._path = files.servers_folder(home) / name
        self._text = files.read(self._path)
        self._since = time.monotonic()
        self.changes = 0

    def still_for(self) -> float:
        if (text := files.read(self._path)) != self._text:
            self._text, self._since, self.changes = text, time.monotonic(), self.changes + 1
        return time.monotonic() - self._since


def _dump(record: Request | State) -> str:
    fields = asdict(record)
    fields[_STORED_NAME] = fields.pop("external_servers")
    return json.dumps({"format": FILE_FORMAT, **fields}, indent=1)


def _load(path: Path, kind: type[Request | State]) -> dict[str, Any]:
    try:
        data = json.loads(files.read(path))
    except ValueError:
        return {}
    if data["format"] > FILE_FORMAT:
        raise BadInput(
            f"{path} has format {data['format']}, and this pilotq reads up to {FILE_FORMAT}; upgrade pilotq here"
        )
    data["external_servers"] = data.pop(_STORED_NAME)
    return {key: value for key, value in data.items() if key in kind.__dataclass_fields__}
