"""The token that every request must carry.

It is sent in links and never in a cookie, because a browser sends cookies to every port of a host, even other users'.
"""

import contextlib
import re
import secrets
from pathlib import Path

from flask import Request

from ..config.errors import BadInput
from ..servers import files

_TOKEN = re.compile(rb"[A-Za-z0-9_.~-]{16,200}")


def own_token_file(home: Path) -> Path:
    """Returns the token's file. It is created only once, so that bookmarks and Prometheus work after a restart."""
    path = home / "web-token"
    files.make_home(home)
    if not path.exists():
        with contextlib.suppress(FileExistsError):
            files.write(path, secrets.token_urlsafe(24) + "\n", exclusive=True)
    return path


def read_token(path: Path) -> str:
    try:
        with path.open("rb") as file:
            token = file.read(1000).strip()
    except OSError as error:
        raise BadInput(f"can't read the token from {path}: {error.strerror}") from None
    if not _TOKEN.fullmatch(token):
        raise BadInput(f"{path} must hold 16 to 200 letters, digits or _ . ~ -; `openssl rand -hex 24` makes a token")
    return token.decode()


def link(address: str, token: str) -> str:
    return f"{address}?token={token}"


def admits(request: Request, token: str) -> bool:
    offers = request.args.get("token"), request.authorization and request.authorization.token
    return any(secrets.compare_digest(offer.encode(errors="replace"), token.encode()) for offer in offers if offer)
