"""What only the active scheduler changes in the ledger. Each script checks its epoch."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .connection import Store, raises_unreachable

LEASE_SECONDS = 5.0
_TIMELINE_SAMPLES = 50_000

Fields = Mapping[str, str | float | None]


class QueuedJob(NamedTuple):
    id: str
    ticket: int
    solo: bool  # it came back once, so it doesn't share a message


class Leader:
    def __init__(self, store: Store, identity: str, process: str = "") -> None:
        """`process` is stored with the lease, so that others on this host can see when its holder has died."""
        self.store = store
        self._identity, self._process = identity, process
        self.epoch = 0

    def renew(self, silence: float, trouble: str | None, *, dead: str | None = None) -> bool:
        """Takes or keeps the lease. A pause longer than `silence` gives every agent a fresh lease.

        `dead` names a scheduler that is known to have died, so that its lease need not be waited for.
        """
        request = {"id": self._identity, "seconds": LEASE_SECONDS, "silence": silence, "trouble": trouble}
        epoch = self.store.script("lead", request | {"process": self._process, "term": self.epoch, "dead": dead})
        self.epoch = epoch or self.epoch
        return bool(epoch)

    def resign(self) -> None:
        self.store.script("lead", {"id": self._identity, "term": self.epoch, "resign": True})

    def reap(self) -> int:
        return int(self._script("reap"))

    def dispatch(self, assignments: list[tuple[str, str, int]]) -> list[list[QueuedJob]]:
        """For each (group, site, count), the jobs that are now queued there."""
        return [[QueuedJob(*job) for job in jobs] for jobs in self._script("deal", assignments=assignments)]

    def recall(self, site: str, queue: str, count: int) -> None:
        self._script("recall", site=site, shape=queue, count=count)

    def list_queue(self, site: str, queue: str, *, listed: bool) -> bool:
        """A queue that has jobs stays listed."""
        return bool(self._script("lane", site=site, shape=queue, listed=listed))

    @raises_unreachable
    def queued(self, site: str, queue: str, up_to_ticket: int) -> list[QueuedJob]:
        key = self.store.key("lane", f"{site}|{queue}")
        pairs = self.store.redis.zrangebyscore(key, 0, up_to_ticket, 0, 5000, withscores=True)
        return [QueuedJob(job_id, int(ticket), True) for job_id, ticket in pairs]

    def collectable(self, site: str, most: int) -> list[str]:
        """Jobs that have run, and whose outputs wait at the site."""
        return list(self.store.get("srandmember", f"held:collector:{site}", most))

    def end_staging(self, outcomes: Sequence[tuple[str, int, str, str | None]]) -> None:
        """Each is an id, its ticket, and "sent" with its inputs as JSON, "done", or "failed" or "lost" with why."""
        self._script("staged", jobs=outcomes)

    def new_block_id(self) -> str:
        """Unique among all of a user's ledgers, since it is also the block's name in the batch system."""
        self.store.get("hsetnx", "serials", "tag", secrets.token_hex(3))
        return f"pq-{self.store.get('hget', 'serials', 'tag')}-{self.store.get('hincrby', 'serials', 'block')}"

    def put_block(
        self,
        block_id: str,
        fields: Fields,
        *,
        expect: Iterable[str] = (),
        if_idle: bool = False,
        unexplained: bool = False,
    ) -> bool:
        """False if the block has meanwhile left the expected states, or taken a job. None removes a field."""
        guards = {"expect": " ".join(expect) or None, "if_idle": if_idle, "unexplained": unexplained}
        return bool(self._script("block", id=block_id, fields=_as_text(fields), **guards))

    def put_site(self, site: str, fields: Fields, *, announce: bool = False) -> None:
        self._script("site", site=site, fields=_as_text(fields), event=announce)

    def replies_due(self, most: int) -> list[str]:
        return list(self.store.get("lrange", "replies", 0, most - 1))

    def replied(self, ids: list[str]) -> None:
        self._script("replied", ids=ids)

    def sample(self, values: Mapping[str, int]) -> None:
        self.store.get("xadd", "timeline", values, "*", _TIMELINE_SAMPLES)

    @raises_unreachable
    def notify(self, channel: str) -> None:
        self.store.redis.publish(self.store.key(channel), "")

    def _script(self, name: str, **request: Any) -> Any:
        return self.store.script(name, request | {"epoch": self.epoch})


def _as_text(fields: Fields) -> dict[str, str | bool]:
    return {
        name: False if value is None else value if isinstance(value, str) else format(round(value, 3), ".15g")
        for name, value in fields.items()
    }
