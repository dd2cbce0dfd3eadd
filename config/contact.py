"""The servers' contact details. Agents read them from a private file, which keeps secrets off command lines."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from ..model.version import FILE_FORMAT
from .errors import BadInput

CONTACT_FILE = "contact.json"


@dataclass(frozen=True)
class Contact:
    amqp: str = field(repr=False)
    redis: str = field(repr=False)
    namespace: str = "pilotq"
    # This is the PEM certificate of the authority that signed the servers' certificates.
    ca: str | None = field(default=None, repr=False)
    check_hostname: bool = True  # It is off for a private authority, which signs only these servers' certificates.
    patience: float = 60.0  # A new agent tries to connect for this many seconds.
    owner: int | None = None  # For private servers on loopback, the listening socket must belong to this user id.

    def dumps(self) -> str:
        return json.dumps({"format": FILE_FORMAT, **asdict(self)}, indent=1)

    @classmethod
    def read(cls, path: Path) -> "Contact":
        data = json.loads(path.read_text())
        if (found := data.pop("format")) > FILE_FORMAT:
            raise BadInput(f"{path} has format {found}, and this pilotq reads up to {FILE_FORMAT}; upgrade pilotq here")
        return cls(**{key: value for key, value in data.items() if key in cls.__dataclass_fields__})


def address_of(url: str) -> str:
    """Returns a URL's host and port, or its socket path, without the password, for use in messages."""
    parts = urlsplit(url)
    return parts.path if parts.scheme == "unix" else parts.netloc.rpartition("@")[2]
