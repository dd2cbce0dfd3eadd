"""What a site's agents need before they start: the contact file and, over ssh, their program and a tunnel."""

import logging
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from ..broker.contact import CONTACT_FILE, Contact
from ..config.site import Site
from ..lrm.deploy import deploy, is_current
from ..lrm.runner import Runner
from ..lrm.tunnel import Tunnel

log = logging.getLogger(__name__)

_DEFAULT_PORTS = {"amqp": 5672, "amqps": 5671, "redis": 6379, "rediss": 6379}


class Gateway:
    def __init__(self, site: Site, home: Path, runner: Runner) -> None:
        self._site, self._home, self._runner = site, home, runner
        self._tunnel: Tunnel | None = None
        self._written: Contact | None = None
        self._deployed = False

    def keep(self, here: Contact, for_nodes: Contact, *, rewrite: bool = False) -> None:
        """Cheap while nothing has changed. Raises `SiteError`."""
        site = self._site
        if site.ssh:
            if not self._deployed and not is_current(site, self._home):
                deploy(site, self._home, lambda message: log.info("%s: %s", site.name, message))
            self._deployed = True
            self._tunnel = self._tunnel or Tunnel(site, self._home)
            ends = self._tunnel.keep({"amqp": _endpoint(for_nodes.amqp), "redis": _endpoint(for_nodes.redis)})
            moved = {name: _moved(getattr(for_nodes, name), *ends[name]) for name in ends}
            contact = replace(for_nodes, amqp=moved["amqp"], redis=moved["redis"], check_hostname=False)
        elif site.address:
            amqp, redis = (_moved(url, site.address, _endpoint(url)[1]) for url in (for_nodes.amqp, for_nodes.redis))
            contact = replace(for_nodes, amqp=amqp, redis=redis)
        else:
            contact = here if site.lrm == "local" else for_nodes
        contact = replace(contact, patience=min(site.lease, site.orphan_timeout))
        if rewrite or contact != self._written:
            self._runner.write(f"{site.workdir}/{CONTACT_FILE}", contact.dumps().encode())
            self._written = contact

    def close(self) -> None:
        if self._tunnel:
            self._tunnel.close()
        self._tunnel, self._deployed = None, False


def _endpoint(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    return parts.hostname or "localhost", parts.port or _DEFAULT_PORTS.get(parts.scheme, 0)


def _moved(url: str, host: str, port: int) -> str:
    parts = urlsplit(url)
    account, at, _ = parts.netloc.rpartition("@")
    return parts._replace(netloc=f"{account}{at}{f'[{host}]' if ':' in host else host}:{port}").geturl()
