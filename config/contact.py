"""How to reach the servers. Agents read this from a private file, so no secret is on a command line."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from ..model.version import FORMAT
from .errors import BadInput

CONTACT_FILE = "contact.json"


@dataclass(frozen=True)
class Contact:
    amqp: str = field(repr=False)
    redis: str = field(repr=False)
    namespace: str = "pilotq"
    ca: str | None = field(default=None, repr=False)  # PEM text of the authority that signed the servers' certificates
    check_hostname: bool = True  # off for a private authority, which signs for no one but these servers
    patience: float = 60.0  # how long a new agent tries to connect
    owner: int | None = None  # of private servers on loopback: the user who must be the one that listens

    def dumps(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1)

    @classmethod
    def read(cls, path: Path) -> "Contact":
        data = json.loads(path.read_text())
        if (found := data.pop("format")) > FORMAT:
            raise BadInput(f"{path} has format {found}, and this pilotq reads up to {FORMAT}; upgrade pilotq here")
        return cls(**{key: value for key, value in data.items() if key in cls.__dataclass_fields__})


def address_of(url: str) -> str:
    """A URL's host and port, or socket, with no secret: for messages."""
    parts = urlsplit(url)
    return parts.path if parts.scheme == "unix" else parts.netloc.rpartition("@")[2]
