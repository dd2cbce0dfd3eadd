"""Reading the ledger."""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

from ..config.site import Site
from .connection import Store, reaching
from .records import STATES, Backlog, BatchRecord, BlockRecord, Capacity, Group, JobRecord, Snapshot

PAGE = 500


class Reader:
    def __init__(self, store: Store) -> None:
        self.store = store

    def counts(self) -> dict[str, int]:
        stored = self.store.get("hgetall", "counts")
        return {state: int(stored.get(state, 0)) for state in STATES}

    def batch(self, name: str) -> BatchRecord | None:
        fields = self.store.get("hgetall", f"batch:{name}")
        return BatchRecord(name, fields) if fields and "forgetting" not in fields else None

    def batches(self) -> list[BatchRecord]:
        """Oldest first."""
        return [BatchRecord(*pair) for pair in self._hashes("batch", self.store.get("zrange", "batches", 0, -1))]

    def job(self, job_id: str) -> JobRecord | None:
        return next(iter(self.jobs([job_id])), None)

    def jobs(self, ids: list[str]) -> list[JobRecord]:
        return [JobRecord(*pair) for pair in self._hashes("job", ids)]

    def member_pages(self, batch: str) -> Iterator[list[str]]:
        """The ids of a batch's jobs, in the order submitted."""
        for start in itertools.count(0, PAGE):
            if not (names := self.store.get("lrange", f"members:{batch}", start, start + PAGE - 1)):
                return
            yield [f"{batch}/{name}" for name in names]

    def batch_jobs(self, batch: str, states: Iterable[str] = STATES) -> Iterator[JobRecord]:
        record, wanted = self.batch(batch), set(states)
        if record is None or not any(record.counts[state] for state in wanted):
            return
        # A finished batch holds still, so the walk can stop at the last job that is wanted.
        left = None if record.unfinished else sum(record.counts[state] for state in wanted)
        found = (job for page in self.member_pages(batch) for job in self.jobs(page) if job.state in wanted)
        yield from itertools.islice(found, left)

    @reaching
    def ended(self, batch: str, after: str, wait: float) -> tuple[str, list[JobRecord]]:
        """Jobs that ended since the position `after` ("0" at first) and have not been retried, and the next position."""
        streams = self.store.redis.xread({self.store.key("ended", batch): after}, 20, round(wait * 1000) or None)
        entries = streams[0][1] if streams else []
        lines = [line.split(" ", 1) for _, entry in entries for line in entry["jobs"].split("\n")]
        lives = {job_id: life for life, job_id in lines}
        jobs = [job for job in self.jobs(list(lives)) if job.fields.get("life", "0") == lives[job.id]]
        return entries[-1][0] if entries else after, jobs

    def end_position(self, batch: str) -> str:
        """The position for `ended` that leaves out all that has ended so far."""
        last = self.store.get("xrevrange", f"ended:{batch}", "+", "-", 1)
        return str(last[0][0]) if last else "0"

    def context(self, batch: str, digest: str) -> dict[str, Any]:
        """The folder and environment that a job was submitted from."""
        context: dict[str, Any] = json.loads(self.store.get("hget", f"contexts:{batch}", digest) or "{}")
        return context

    def logs(self, batch: str) -> dict[str, tuple[str, str]]:
        """For each agent that ran jobs of the batch, its site and the path of its log."""
        places = self.store.get("hgetall", f"logs:{batch}")
        return {agent: place.partition(" ")[::2] for agent, place in places.items()}

    def block(self, block_id: str) -> BlockRecord | None:
        return next((BlockRecord(*pair) for pair in self._hashes("block", [block_id])), None)

    def blocks(self, last: int = 0) -> list[BlockRecord]:
        """Oldest first."""
        return [BlockRecord(*pair) for pair in self._hashes("block", self.store.get("lrange", "blocks", -last, -1))]

    def live_blocks(self, site: str) -> list[BlockRecord]:
        blocks = (BlockRecord(*pair) for pair in self._hashes("block", [*self.store.get("smembers", f"blocks:{site}")]))
        return sorted(blocks, key=lambda block: (block.seconds("submitted"), block.id))

    def agents(self) -> dict[str, dict[str, str]]:
        """Those that hold a lease."""
        return dict(self._hashes("agent", self.store.get("zrange", "leases", 0, -1)))

    def site(self, name: str) -> dict[str, str]:
        return dict(self.store.get("hgetall", f"site:{name}"))

    def nodes_aside(self, site: str) -> dict[str, str]:
        return dict(self.store.get("hgetall", f"aside:{site}"))

    def scheduler(self) -> dict[str, str] | None:
        """The active scheduler's record."""
        leader = self.store.get("hgetall", "scheduler")
        return dict(leader) if float(leader.get("until", 0)) > self.store.now() else None

    def sites(self) -> dict[str, Site]:
        """The sites in force: those that the scheduler and the agents use."""
        stored = json.loads(self.store.get("hget", "settings", "sites") or "{}")
        return {name: Site.from_json(site) for name, site in stored.items()}

    def timeline(self, since: float, until: float) -> list[tuple[float, dict[str, int]]]:
        """Samples of `pending` and `running` jobs, and of `cores` and `busy_cores`, over all sites."""
        entries = self.store.get("xrange", "timeline", int(since * 1000), int(until * 1000))
        return [(int(at.split("-")[0]) / 1000, {key: int(n) for key, n in row.items()}) for at, row in entries]

    def snapshot(self, sites: Iterable[str]) -> Snapshot:
        names = list(sites)
        now, groups, capacities, chores, ticket, digest = self.store.script("snapshot", {"sites": names})
        by_site = {
            name: Capacity(agents, cores, gpus, memory, node, {lane: Backlog(*rest) for lane, *rest in lanes})
            for name, (agents, cores, gpus, memory, node, lanes) in zip(names, capacities, strict=True)
        }
        return Snapshot(now, [_group(*row) for row in sorted(groups)], by_site, chores, ticket, digest or None)

    def _hashes(self, kind: str, ids: list[str]) -> list[tuple[str, dict[str, str]]]:
        hashes = self.store.get_each("hgetall", [f"{kind}:{one}" for one in ids])
        return [(one, fields) for one, fields in zip(ids, hashes, strict=True) if fields]


def _group(name: str, flat: list[str], run_time: float | bool, paused: bool) -> Group:
    counters = {key: count for key, text in zip(flat[::2], flat[1::2], strict=True) if (count := int(text))}

    def by_site(state: str) -> dict[str, int]:
        return {key.removeprefix(state): count for key, count in counters.items() if key.startswith(state)}

    batch, _, lane = name.partition("|")
    measured = None if run_time is False else float(run_time)
    waiting, ready = counters.get("waiting", 0), counters.get("ready", 0)
    return Group(batch, lane, waiting, ready, by_site("queued:"), by_site("running:"), measured, paused)
