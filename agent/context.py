"""Finds out all that an agent must know before it takes its first job."""

import contextlib
import logging
import math
import os
import secrets
import socket
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import tenacity

from ..config.contact import Contact
from ..config.errors import BadInput, Unreachable, unknown
from ..config.queue_limits import learned_limits
from ..config.site import Site
from ..ledger.reader import Reader
from ..ledger.store.connection import Store
from ..lrm.allocation.current import current_allocation
from ..model.resources import Resources
from ..model.version import FORMAT, VERSION
from .claiming.offer import granted_part, offered_resources, within_part
from .lifetime import Lifetime

log = logging.getLogger(__name__)


class AgentContext:
    def __init__(self, options: Namespace) -> None:
        self._contact_path: Path = options.contact.absolute()
        try:
            self._contact = Contact.read(self._contact_path)
        except (OSError, ValueError) as error:
            raise BadInput(f"can't read {self._contact_path} from {socket.gethostname()}: {error}") from None
        self.patience = self._contact.patience
        self.store = Store(self._contact)
        sites = self._read_sites()
        if options.site not in sites:
            raise unknown("site", options.site, sites)
        self.sites = list(sites.values())
        self.site = site = sites[options.site]
        self.store.set_reply_timeout(min(max(site.lease / 3, 2), 20))
        self._manual = options.block is None
        self.allocation = allocation = current_allocation(os.environ)
        self.host = allocation.node if allocation else socket.gethostname()
        self.id = f"{self.host}-{os.getpid()}-{secrets.token_hex(3)}"
        self.block: str = options.block or self._own_block()
        asked = Resources(*map(int, options.part.split(":"))) if options.part else None  # type: ignore[arg-type]
        part = granted_part(site, asked, allocation)
        self.node = offered_resources(within_part(site, part), allocation, options.nodes, options.cores)
        self.node.host = self.host
        self.node.is_part = part is not None
        self._has_asked_part = asked is not None
        self.lifetime = self._lifetime(options)
        self.workdir = Path(options.workdir or self._contact_path.parent).absolute()
        self.workdir.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.workdir / "logs").mkdir(mode=0o700, exist_ok=True)
        self.log_path = str(self.workdir / "logs" / f"{self.id}.log")

    def contact(self) -> Contact:
        """Reads the contact file again, because the servers may have come back at another address."""
        with contextlib.suppress(OSError, ValueError):
            self._contact = Contact.read(self._contact_path)
        return self._contact

    def follow_servers(self) -> None:
        self.store.use(self.contact())

    def hello(self) -> dict[str, Any]:
        node, lifetime = self.node, self.lifetime
        return {
            "site": self.site.name,
            "block": self.block,
            "host": self.host,
            "pid": os.getpid(),
            **node.offered.to_fields(),
            "log": self.log_path,
            "version": VERSION,
            "lease": self.site.lease,
            "manual": self._manual,
            "block_started": lifetime.block_started,
            "deadline": None if lifetime.deadline == math.inf else lifetime.deadline,
            "walltime": lifetime.walltime and round(lifetime.walltime),
            "lrm_id": self.allocation.id if self.allocation else None,
            "nodes": len(self.allocation.hosts) if self.allocation else None,
            "first_node": not self.allocation or self.allocation.hosts[0] == self.host,
            "part": node.is_part,
            "asked_part": self._has_asked_part,
        }

    def _read_sites(self) -> dict[str, Site]:
        for attempt in tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unreachable),
            wait=tenacity.wait_random_exponential(0.2, 5),
            stop=tenacity.stop_after_delay(self.patience),
            before_sleep=_complain_once,
            reraise=True,
        ):
            with attempt:
                self.follow_servers()
                reader = Reader(self.store)
                _check_version(reader)
                sites, now = reader.sites(), self.store.now()
                learned = {name: learned_limits(site, reader.site(name)) for name, site in sites.items()}
        # A job that a walltime cuts short must not ask for more time than the batch system allows.
        return {name: learned[name].at(now).applied_to(site) for name, site in sites.items()}

    def _own_block(self) -> str:
        """Agents that the user starts in one allocation form one block."""
        allocation = self.allocation
        return f"{self.site.name}-{allocation.lrm}-{allocation.id}" if allocation else f"{self.site.name}-{self.id}"

    def _lifetime(self, options: Namespace) -> Lifetime:
        now, walltime = time.monotonic(), options.walltime
        # Whoever gives the start time has already asked the batch system for the end.
        must_ask = walltime is None and self._manual and not options.started
        if must_ask and self.allocation and (end := self.allocation.end_time()):
            walltime = max(end - time.time(), 1)
        # The start time may come from another node's clock. If it is in the future or past the end, it is ignored.
        age = time.time() - options.started if options.started else 0
        return Lifetime(self.site, now - (age if 0 < age < (walltime or math.inf) else 0), walltime, now)


def _check_version(reader: Reader) -> None:
    """The agent, the scheduler and the ledger's scripts are one program, so their versions can't be mixed."""
    scheduler = reader.scheduler()
    if scheduler and scheduler.get("version") != VERSION:
        theirs = f"the scheduler is {scheduler.get('version', 'older')}"
    elif (found := reader.store.get("get", "format")) not in (None, str(FORMAT)):
        theirs = f"the ledger has format {found[:40]}, not {FORMAT}"
    else:
        return
    raise BadInput(
        f"this agent is pilotq {VERSION}, and {theirs}. Install one version everywhere, "
        "and then run `pilotq down` and `pilotq up`"
    )


def _complain_once(state: tenacity.RetryCallState) -> None:
    if state.attempt_number == 1 and state.outcome:
        log.warning("%s", state.outcome.exception())
