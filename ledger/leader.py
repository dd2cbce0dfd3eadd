"""The ledger changes that only the active scheduler may make. The scripts check its epoch to refuse a replaced one."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..model.budget import Budget
from ..model.reasons import Reason
from ..model.records import STAGE_OUT_HOLDER, Activity
from ..model.states import BlockState, RunOutcome
from ..model.version import VERSION
from .store.connection import Store, pairs
from .store.fields import Fields, as_text

LEASE_SECONDS = 5.0
_TIMELINE_SAMPLES = 50_000


class QueuedJob(NamedTuple):
    id: str
    ticket: int
    solo: bool  # The job has been put back before, so it gets a message of its own.


class Assignment(NamedTuple):
    """A number of ready jobs, all of one batch and shape, to send to a site."""

    batch: str
    shape: str
    site: str
    jobs: int
    per_message: int = 1
    queue: str | None = None  # By default, the jobs go to the work queue that is named after their shape.
    height: int = 0


class Transfer(NamedTuple):
    """The result of copying a job's files. `files` is set if its inputs arrived. Otherwise `outcome` is set."""

    id: str
    ticket: int
    outcome: RunOutcome | None = None
    reason: Reason | None = None
    files: str | None = None


class Leader:
    def __init__(self, store: Store, identity: str, process: str = "") -> None:
        """`process` is stored with the lease, so that others on this host can see when its holder has died."""
        self.store = store
        self._identity, self._process = identity, process
        self.epoch = 0

    def renew(self, outage_after: float, trouble: str | None, *, dead: str | None = None) -> bool:
        """Takes or keeps the lease. A pause longer than `outage_after` gives every agent a fresh lease.

        `dead` names a scheduler that is known to have died, so that its lease need not be waited for.
        """
        request = {"id": self._identity, "seconds": LEASE_SECONDS, "outage_after": outage_after, "trouble": trouble}
        request |= {"process": self._process, "version": VERSION, "own_epoch": self.epoch, "dead": dead}
        epoch = self.store.script("scheduler/lead", request)
        self.epoch = epoch or self.epoch
        return bool(epoch)

    def resign(self) -> None:
        self.store.script("scheduler/lead", {"id": self._identity, "own_epoch": self.epoch, "resign": True})

    def reap(self) -> int:
        return int(self._script("reap"))

    def dispatch(self, assignments: Sequence[Assignment]) -> list[list[QueuedJob]]:
        """Returns, for each assignment, the jobs that are now queued."""
        queued = self._script("dispatch", assignments=[assignment._asdict() for assignment in assignments])
        return [[QueuedJob(*job) for job in jobs] for jobs in queued]

    def recall(self, site: str, queue: str, count: int, batch: str | None = None) -> int:
        """Makes a queue's newest unclaimed jobs ready again, and returns how many."""
        return int(self._script("recall", site=site, shape=queue, count=count, batch=batch))

    def renew_tickets(self, site: str, queue: str, below: int) -> list[QueuedJob]:
        """Gives new tickets to the queued jobs below that ticket, so that their old messages count no more."""
        renewed = self._script("renew_tickets", site=site, shape=queue, below=below)
        return [QueuedJob(job_id, ticket, True) for job_id, ticket in renewed]

    def list_queue(self, site: str, queue: str, *, listed: bool) -> bool:
        """Adds a work queue to the site's list, or removes it if it is empty. Returns whether it is now listed."""
        return bool(self._script("list_queue", site=site, shape=queue, listed=listed))

    def set_queue_time(self, site: str, queue: str, seconds: float | None) -> None:
        """Sets the time that an agent must have left to take the queue's jobs."""
        self._script("queue_time", site=site, shape=queue, seconds=None if seconds is None else repr(seconds))

    def split(self, batch: str, key: str, smaller: str) -> int:
        """Gives the shape `smaller` to those of a group's ready jobs whose own memory and time are within it.

        It returns how many jobs it has looked at.
        """
        left = total = int(self.store.get("llen", f"ready:{batch}|{key}"))
        while left > 0 and (seen := self._script("split", batch=batch, key=key, smaller=smaller, count=left)):
            left -= seen
        return total - left

    def begin_give_back(self, block: str, agents: Sequence[str], seconds: float, *, renumbers: bool) -> dict[str, str]:
        """Keeps jobs from these agents for so long, if they are still idle. Returns the hosts of those that are."""
        return dict(self._script("give_back", block=block, agents=list(agents), seconds=seconds, renumbers=renumbers))

    def end_give_back(self, block: str, agents: Sequence[str], pause: float | None = None) -> None:
        """With `pause`, the batch system did not take the nodes, and is not asked again for so long."""
        self._script("give_back", block=block, agents=list(agents), taken=pause is None, pause=pause)

    def queued(self, site: str, queue: str, up_to_ticket: int) -> list[QueuedJob]:
        flat = self.store.command(
            "ZRANGEBYSCORE", f"lane:{site}|{queue}", 0, up_to_ticket, "WITHSCORES", "LIMIT", 0, 5000
        )
        return [QueuedJob(job_id, int(float(ticket)), True) for job_id, ticket in pairs(flat).items()]

    def awaiting_stage_out(self, site: str, most: int) -> list[str]:
        """Returns the ids of jobs that have run, and whose outputs are waiting to be copied back from the site."""
        return list(self.store.get("srandmember", f"held:{STAGE_OUT_HOLDER}{site}", most))

    def end_transfers(self, transfers: Sequence[Transfer]) -> None:
        wire = [one._asdict() | {"reason": one.reason and one.reason.to_wire()} for one in transfers]
        self._script("staged", transfers=wire)

    def end_stopped_transfers(self, site: str) -> None:
        """Call this between two transfers from the site."""
        if self.store.get("exists", f"stopping:{STAGE_OUT_HOLDER}{site}"):
            self._script("collected", site=site)

    def new_block_id(self) -> str:
        """Returns an id that is unique across a user's ledgers, as it is also the block's name in the batch system."""
        self.store.get("hsetnx", "serials", "tag", secrets.token_hex(3))
        return f"pq-{self.store.get('hget', 'serials', 'tag')}-{self.store.get('hincrby', 'serials', 'block')}"

    def put_block(
        self,
        block_id: str,
        state: BlockState | None,
        fields: Fields,
        *,
        expect: Iterable[BlockState] = (),
        if_idle: bool = False,
        unexplained: bool = False,
    ) -> bool:
        """Returns False, and changes nothing, if the block has meanwhile left the expected states or taken a job."""
        guards = {"expect": dict.fromkeys(expect, True) or None, "if_idle": if_idle, "unexplained": unexplained}
        return bool(self._script("block", id=block_id, state=state, fields=as_text(fields), **guards))

    def put_site_error(self, site: str, activity: Activity, error: str | None, *, permanent: bool = False) -> None:
        self.put_site(site, {activity: error, activity.permanent_field: 1 if permanent else None})

    def put_site(self, site: str, fields: Fields, *, announce: bool = False, retried: str | None = None) -> None:
        """Sets fields of the site's record.

        `retried` is that field's value when the caller read it. If the user has asked for a retry since then, a change
        that includes `health` is out of date, and is dropped.
        """
        self._script(
            "site",
            site=site,
            fields=as_text(fields),
            event=announce,
            unless_retried={"since": retried} if "health" in fields else None,
        )

    def replies_due(self, most: int) -> list[str]:
        return list(self.store.get("lrange", "replies", 0, most - 1))

    def replied(self, ids: list[str]) -> None:
        self._script("replied", ids=ids)

    def sample(self, values: Mapping[str, int]) -> None:
        self.store.get("xadd", "timeline", values, "*", _TIMELINE_SAMPLES)

    def pause_for_budget(self, batch: str, budget: Budget, reason: Reason) -> bool:
        field = f"max_{budget.kind}_hours"
        return bool(self._script("over_budget", batch=batch, field=field, hours=budget.hours, reason=reason.to_wire()))

    def stalls_due(self) -> list[str]:
        """Returns the batches that have run nothing for as long as their `--on-stall` allows."""
        return list(self.store.command("ZRANGEBYSCORE", "stalls", 0, self.store.now(), "LIMIT", 0, 20))

    def stalled(self, batch: str, reason: str) -> None:
        self._script("stalled", batch=batch, reason=reason)

    def hooks_due(self) -> list[str]:
        return list(self.store.get("lrange", "hooks", 0, 19))

    def hook_run(self, hook: str) -> None:
        self._script("hook_run", hook=hook)

    def notify(self, channel: str) -> None:
        self.store.command("PUBLISH", channel, "")

    def _script(self, name: str, **request: Any) -> Any:
        return self.store.script(f"scheduler/{name}", request | {"epoch": self.epoch})
