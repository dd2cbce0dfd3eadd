"""The `redis-cli` command line for a contact."""

import hashlib
from collections.abc import Callable
from urllib.parse import parse_qsl, unquote, urlsplit

import platformdirs

from ...config.contact import Contact
from .. import files
from . import finding


def command(contact: Contact, notify: Callable[[str], None]) -> tuple[list[str], dict[str, str]]:
    url = urlsplit(contact.redis)
    query = dict(parse_qsl(url.query))
    argv = [finding.find_redis_cli(notify)]
    if url.scheme == "unix":
        argv += ["-s", unquote(url.path), "-n", query.get("db", "0")]
    else:
        database = query.get("db") or url.path.strip("/") or "0"
        argv += ["-h", url.hostname or "localhost", "-p", str(url.port or 6379), "-n", database]
    if user := unquote(url.username or "") or query.get("username"):
        argv += ["--user", user]
    if url.scheme == "rediss":
        argv += ["--tls", *(["--cacert", _authority_file(contact.ca)] if contact.ca else [])]
        if contact.check_hostname and url.hostname:
            argv += ["--sni", url.hostname]
    password = unquote(url.password or "") or query.get("password")
    return argv, {"REDISCLI_AUTH": password} if password else {}


def _authority_file(ca: str) -> str:
    """Writes the CA certificate to a file for redis-cli. It is not temporary, as this process may exec redis-cli."""
    folder = platformdirs.user_cache_path("pilotq") / "authorities"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / f"{hashlib.sha256(ca.encode()).hexdigest()[:32]}.pem"
    files.write(path, ca)
    return str(path)
