"""The passwords, ports and certificates. They outlast a restart, so that running agents find the servers again."""

import contextlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from ..config.contact import Contact
from ..config.errors import Unreachable
from . import files, listening
from .listening import LOOPBACK

USER = "pilotq"


@dataclass
class Identity:
    passwords: dict[str, str] = field(repr=False)
    ca: str = field(repr=False)
    certificate: str = field(repr=False)
    key: str = field(repr=False)
    ports: dict[str, int] = field(default_factory=dict)  # The keys are SERVER and SERVER_tls.

    @classmethod
    def read(cls, home: Path) -> "Identity | None":
        text = files.read(_path(home))
        try:
            return cls(**json.loads(text)) if text else None
        except (ValueError, TypeError):
            raise Unreachable(f"{_path(home)} is damaged; run `pilotq down` and delete it to get new secrets") from None

    def write(self, home: Path, *, exclusive: bool = False) -> None:
        files.write(_path(home), json.dumps(asdict(self), indent=1), exclusive=exclusive)

    def choose_ports(self, server: str, bound: Sequence[str], first_and_last: Sequence[int] = ()) -> None:
        """Keeps the server's ports, unless something else has taken them meanwhile or they are no longer allowed."""
        allowed = range(first_and_last[0], first_and_last[1] + 1) if first_and_last else None
        for name, addresses in ((server, [LOOPBACK]), (f"{server}_tls", bound)):
            port = self.ports.get(name)
            if not port or (allowed and port not in allowed) or not listening.is_free(port, addresses):
                self.ports[name] = listening.free_port(addresses or [LOOPBACK], self.ports.values(), allowed)

    def url(self, server: str, tls_host: str | None = None) -> str:
        host = f"[{tls_host}]" if tls_host and ":" in tls_host else tls_host or LOOPBACK
        secure, port = ("s", self.ports[f"{server}_tls"]) if tls_host else ("", self.ports[server])
        if server == "redis":
            return f"redis{secure}://:{self.passwords[server]}@{host}:{port}/0"
        return f"amqp{secure}://{USER}:{self.passwords[server]}@{host}:{port}/%2F"

    def local_contact(self, namespace: str, bound: Sequence[str]) -> Contact:
        plain = Contact(self.url("rabbitmq"), self.url("redis"), namespace, owner=os.geteuid())
        if has_plain_redis(bound):
            return plain
        return replace(plain, redis=self.url("redis", LOOPBACK), ca=self.ca, check_hostname=False)

    def tls_contact(self, namespace: str, host: str) -> Contact:
        return Contact(self.url("rabbitmq", host), self.url("redis", host), namespace, self.ca, check_hostname=False)

    def write_certificates(self, folder: Path) -> None:
        for name, text in (("ca", self.ca), ("certificate", self.certificate), ("key", self.key)):
            files.write(folder / f"{name}.pem", text)


def has_plain_redis(bound: Sequence[str]) -> bool:
    """Checks whether Redis opens its plain port. That shares the TLS port's addresses, so all must be loopback."""
    return all(map(listening.is_loopback, bound))


def create_identity(home: Path) -> None:
    if Identity.read(home):
        return
    import trustme

    # The authority's key is discarded, so it can sign nothing else. That is why clients needn't check the host name.
    authority = trustme.CA(organization_name="pilotq")
    issued = authority.issue_cert("localhost", LOOPBACK, organization_name="pilotq")
    identity = Identity(
        passwords={server: os.urandom(24).hex() for server in ("redis", "rabbitmq")},
        ca=authority.cert_pem.bytes().decode(),
        certificate=issued.cert_chain_pems[0].bytes().decode(),
        key=issued.private_key_pem.bytes().decode(),
    )
    with contextlib.suppress(FileExistsError):
        identity.write(home, exclusive=True)


def _path(home: Path) -> Path:
    return files.servers_folder(home) / "identity.json"
