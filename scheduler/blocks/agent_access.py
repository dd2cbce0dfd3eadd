"""Prepares what a site's agents need: the contact file and, for an ssh site, the agent program and a tunnel."""

import logging
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from ...config.contact import Contact
from ...config.site import Site
from ...lrm.batch_system import BatchSystem
from ...remote.errors import SetupError, SiteError
from ...remote.runner import Runner
from ...remote.ssh.deploy import deploy, remove_old_releases
from ...remote.ssh.tunnel import Target, Tunnel

log = logging.getLogger(__name__)

_DEFAULT_PORTS = {"amqp": 5672, "amqps": 5671, "redis": 6379, "rediss": 6379}
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0


class AgentAccess:
    def __init__(self, site: Site, home: Path, runner: Runner) -> None:
        self._site, self._home, self._batch_system = site, home, BatchSystem(site, runner)
        self._tunnel: Tunnel | None = None
        self._written: Contact | None = None
        self.is_in_use = self._deployed = self._is_in_doubt = False
        self._failure: SiteError | None = None
        self._retry_at, self._pause = 0.0, _SHORTEST_PAUSE

    def keep(self, here: Contact, for_nodes: Contact, *, rewrite: bool = False) -> None:
        """Sets up access, which is cheap if nothing has changed. Raises `SiteError`.

        `rewrite` says that the site has no block yet, so the contact file is written even if it is unchanged.
        """
        site = self._site
        if site.ssh:
            check_fit_for_a_tunnel(for_nodes)
            self._tunnel = self._tunnel or Tunnel(site, self._home)
            ends = self._tunnel.keep({"amqp": _target(for_nodes.amqp), "redis": _target(for_nodes.redis)})
            amqp, redis = _moved(for_nodes.amqp, *ends["amqp"]), _moved(for_nodes.redis, *ends["redis"])
            contact = replace(for_nodes, amqp=amqp, redis=redis, check_hostname=False)
        elif site.address:
            if isinstance(_target(for_nodes.redis), str):
                raise SetupError("Redis is named by a unix:// socket, which has no `address`; name it by redis://")
            amqp, redis = (_moved(url, site.address, _port(url)) for url in (for_nodes.amqp, for_nodes.redis))
            contact = replace(for_nodes, amqp=amqp, redis=redis)
        else:
            contact = here if site.traits.one_machine else for_nodes
        contact = replace(contact, patience=min(site.lease, site.orphan_timeout))
        if rewrite or self._is_in_doubt or contact != self._written:
            self._batch_system.write_contact(contact)
            self._written, self._is_in_doubt = contact, False
        if site.ssh and not self._deployed:  # This comes last, because running agents need only the steps above.
            self._deploy(unused=rewrite)

    def doubt_contact(self) -> None:
        """A block would wait in silence for a stored secret that was deleted, so the next `keep` writes it again."""
        self._is_in_doubt = self._batch_system.adapter.contact_store() is not None

    def forget_failure(self) -> None:
        self._failure, self._pause = None, _SHORTEST_PAUSE
        if self._tunnel:
            self._tunnel.forget_failure()

    def withdraw(self) -> None:
        """Ends the access of a site that has no block left. Raises `SiteError`."""
        self.close()
        if self._written or self.is_in_use:
            self._batch_system.remove_contact()
            self._written, self.is_in_use = None, False

    def close(self) -> None:
        if self._tunnel:
            self._tunnel.close()
        self._tunnel, self._deployed = None, False

    def _deploy(self, *, unused: bool) -> None:
        site = self._site
        if self._failure and time.monotonic() < self._retry_at:
            raise self._failure.with_traceback(None)
        try:
            deploy(site, self._home, lambda message: log.info("%s: %s", site.name, message))
        except SiteError as error:  # Each try uploads the whole agent, so the pause between tries grows.
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            self._failure, self._retry_at = error, time.monotonic() + self._pause
            raise
        if unused:
            remove_old_releases(site, self._home)
        self._deployed, self._failure, self._pause = True, None, _SHORTEST_PAUSE


def check_fit_for_a_tunnel(contact: Contact) -> None:
    """Refuses servers that are unsafe to tunnel to.

    A tunnel opens them to every user of the site, hides their host names, and makes connections look local.
    """
    amqp, redis = urlsplit(contact.amqp), urlsplit(contact.redis)
    if not (redis.password or parse_qs(redis.query).get("password")):
        raise SetupError("Redis has no password, and a tunnel would open it to the site's other users; give it one")
    if unquote(amqp.password or "guest") == "guest":
        raise SetupError(
            "RabbitMQ is used as guest, and a tunnel would open that account to the site's other users; "
            "use an account with a password of its own, and delete guest"
        )
    if (amqp.scheme == "amqps" or redis.scheme == "rediss") and not contact.ca:
        raise SetupError(
            "through a tunnel the servers' host names can't be checked, so under [broker] set ca_file to an "
            "authority that signs for these servers only"
        )


def _target(url: str) -> Target:
    parts = urlsplit(url)
    return unquote(parts.path) if parts.scheme == "unix" else (parts.hostname or "localhost", _port(url))


def _port(url: str) -> int:
    parts = urlsplit(url)
    return parts.port or _DEFAULT_PORTS[parts.scheme]


def _moved(url: str, host: str, port: int) -> str:
    parts = urlsplit(url)
    if parts.scheme == "unix":  # The URL's query names the database, and redis:// understands that too.
        parts = parts._replace(scheme="redis", path="")
    account, at, _ = parts.netloc.rpartition("@")
    return parts._replace(netloc=f"{account}{at}{f'[{host}]' if ':' in host else host}:{port}").geturl()
