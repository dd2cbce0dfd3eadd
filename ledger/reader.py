"""Reads the ledger."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..config.errors import PilotqError
from ..config.site import Site
from ..model.records import Backlog, BatchRecord, BlockRecord, Capacity, JobRecord, SiteRecord, Snapshot
from ..model.resources import Resources
from ..model.states import JobState, RequestedState
from . import environments
from .groups import groups_from
from .projects import Projects
from .store.connection import Store, pairs

ATTACHED = "attached"
PAGE = 500
_QUIET = "."


class Reader:
    def __init__(self, store: Store) -> None:
        self.store = store

    def counts(self) -> dict[str, int]:
        stored = self.store.get("hgetall", "counts")
        return {state.value: int(stored.get(state, 0)) for state in JobState}

    def batch(self, name: str) -> BatchRecord | None:
        fields = self.store.get("hgetall", f"batch:{name}")
        return BatchRecord(name, fields) if fields and "forgetting" not in fields else None

    def batches(self) -> list[BatchRecord]:
        """Returns all batches, oldest first."""
        return [BatchRecord(*pair) for pair in self._hashes("batch", self.store.get("zrange", "batches", 0, -1))]

    def job(self, job_id: str) -> JobRecord | None:
        return next(iter(self.jobs([job_id])), None)

    def jobs(self, ids: list[str]) -> list[JobRecord]:
        return [JobRecord(*pair) for pair in self._hashes("job", ids)]

    def member_pages(self, batch: str) -> Iterator[list[str]]:
        """Yields the ids of a batch's jobs a page at a time, in the order submitted."""
        return ([f"{batch}/{name}" for name in names if name] for names in self.name_pages(batch))

    def name_pages(self, batch: str, first: int = 0, size: int = PAGE) -> Iterator[list[str]]:
        """Yields the names from the position `first` on. A job that was forgotten has an empty name."""
        for start in itertools.count(first, size):
            if not (names := self.store.get("lrange", f"members:{batch}", start, start + size - 1)):
                return
            yield names

    def job_fields(self, ids: list[str], fields: Sequence[str]) -> list[JobRecord]:
        """Returns records that have only the state and these fields, which is quicker than reading them whole."""
        names = ["state", *fields]
        rows = self.store.script("client/job_fields", {"ids": ids, "fields": names}) if ids else []
        return [
            JobRecord(job_id, {name: value for name, value in zip(names, row, strict=True) if value is not False})
            for job_id, row in zip(ids, rows, strict=True)
            if row[0]
        ]

    def outer_members(self, batch: str) -> list[str]:
        """Returns the ids in the first and last pages of a batch's jobs."""
        pages = (self.store.get("lrange", f"members:{batch}", *span) for span in ((0, PAGE - 1), (-PAGE, -1)))
        return list(dict.fromkeys(f"{batch}/{name}" for page in pages for name in page if name))

    def batch_jobs(self, batch: str, states: Iterable[str] = JobState) -> Iterator[JobRecord]:
        record, wanted = self.batch(batch), set(states)
        if record is None or not any(record.counts[state] for state in wanted):
            return
        # A finished batch no longer changes, so the search can stop at the last job that is wanted.
        left = None if record.unfinished else sum(record.counts[state] for state in wanted)
        found = (job for page in self.member_pages(batch) for job in self.jobs(page) if job.state in wanted)
        yield from itertools.islice(found, left)

    def has_forgotten(self, batch: str) -> bool:
        """Says whether single jobs of the batch have been forgotten."""
        return bool(self.store.get("exists", f"forgotten:{batch}"))

    def failed_jobs(self, batch: str, most: int) -> list[JobRecord]:
        """Returns the batch's failed jobs, or a random sample if there are more than `most`."""
        return [
            job
            for job in self.jobs(self.store.get("srandmember", f"failed:{batch}", most))
            if job.state is JobState.FAILED
        ]

    def running_jobs(self) -> list[JobRecord]:
        held = self.store.get_each("smembers", [f"held:{agent}" for agent in self.store.get("zrange", "leases", 0, -1)])
        return [job for job in self.jobs([job_id for ids in held for job_id in ids]) if job.state is JobState.RUNNING]

    def ended(self, batch: str, after: str, wait: float, *, notable: bool = False) -> tuple[str, list[JobRecord]]:
        """Returns the next position, and the jobs that ended since `after` ("0" at first) and were not retried.

        With `notable`, jobs that are done and wrote nothing are left out.
        """
        position, ends = self._ends(batch, after, wait)
        return position, self._still_ended([end for end in ends if not notable or end[1] != _QUIET])

    def ended_calls(self, batch: str, after: str, wait: float) -> tuple[str, dict[str, str], list[JobRecord]]:
        """Works like `ended` with `notable`, but also returns the values of the other jobs, by name."""
        position, ends = self._ends(batch, after, wait)
        quiet = [job_id for _, mark, job_id in ends if mark == _QUIET]
        rows = self.store.script("client/job_fields", {"ids": quiet, "fields": ["value"]}) if quiet else []
        by_name = {job_id[len(batch) + 1 :]: value for job_id, (value,) in zip(quiet, rows, strict=True)}
        return position, by_name, self._still_ended([end for end in ends if end[1] != _QUIET])

    def _ends(self, batch: str, after: str, wait: float) -> tuple[str, list[list[str]]]:
        blocking = ("BLOCK", milliseconds) if (milliseconds := round(wait * 1000)) > 0 else ()
        (streams,) = self.store.send(
            [("XREAD", "COUNT", 20, *blocking, "STREAMS", self.store.key("ended", batch), after)]
        )
        entries = streams[0][1] if streams else []
        lines = [line.split(" ", 2) for _, entry in entries for line in pairs(entry)["jobs"].split("\n")]
        return entries[-1][0] if entries else after, lines

    def _still_ended(self, ends: list[list[str]]) -> list[JobRecord]:
        generations = {job_id: generation for generation, _, job_id in ends}
        return [job for job in self.jobs(list(generations)) if job.fields.get("life", "0") == generations[job.id]]

    def end_position(self, batch: str) -> str:
        """Returns the position that makes `ended` skip every job that has ended so far."""
        last = self.store.command("XREVRANGE", f"ended:{batch}", "+", "-", "COUNT", 1)
        return str(last[0][0]) if last else "0"

    def context(self, batch: str, digest: str) -> dict[str, Any]:
        """Returns the folder and environment that a job was submitted from."""
        return environments.joined(self.store, json.loads(self.store.get("hget", f"contexts:{batch}", digest) or "{}"))

    def folder_of(self, job: JobRecord) -> str:
        return job.folder_in(self.context(job.batch, job.fields["context"]))

    def logs(self, batch: str) -> dict[str, tuple[str, str]]:
        """Returns the site and log path of each agent that ran jobs of the batch."""
        return self._places(f"logs:{batch}")

    def log_of(self, batch: str, agent: str) -> tuple[str, str]:
        if not (place := self.store.get("hget", f"logs:{batch}", agent)):
            raise PilotqError(f"the batch {batch} has been forgotten")
        site, _, path = place.partition(" ")
        return site, path

    def seconds_by_block(self, batch: str) -> dict[str, dict[str, float]]:
        """Returns the `core` and `gpu` seconds that the batch's finished runs used in each block."""
        used: dict[str, dict[str, float]] = {}
        for field, seconds in self.store.get("hgetall", f"usage:{batch}").items():
            block, _, kind = field.rpartition(" ")
            used.setdefault(block, {})[kind] = max(float(seconds), 0.0)
        return used

    def unused_logs(self) -> dict[str, tuple[str, str]]:
        """Returns the logs that hold forgotten output, or that no batch needs."""
        return self._places("spare_logs")

    def _places(self, key: str) -> dict[str, tuple[str, str]]:
        return {agent: place.partition(" ")[::2] for agent, place in self.store.get("hgetall", key).items()}

    def block(self, block_id: str) -> BlockRecord | None:
        return next(iter(self.blocks_by_id([block_id])), None)

    def blocks_by_id(self, ids: list[str]) -> list[BlockRecord]:
        return [BlockRecord(*pair) for pair in self._hashes("block", ids)]

    def blocks(self, last: int = 0) -> list[BlockRecord]:
        """Returns the `last` most recent blocks, or all of them if it is 0, oldest first."""
        return self.blocks_by_id(self.store.get("lrange", "blocks", -last, -1))

    def old_blocks(self) -> Iterator[BlockRecord]:
        """Yields those that `blocks` no longer has, with only the fields that say what they used."""
        for start in itertools.count(0, 10 * PAGE):
            if not (page := self.store.get("lrange", "old_blocks", start, start + 10 * PAGE - 1)):
                return
            yield from (BlockRecord(fields.pop("id"), fields) for fields in map(json.loads, page))

    def live_blocks(self, site: str) -> list[BlockRecord]:
        blocks = self.blocks_by_id([*self.store.get("smembers", f"blocks:{site}")])
        return sorted(blocks, key=lambda block: (block.seconds("submitted"), block.id))

    def idle_nodes(self, block: str) -> dict[str, float]:
        """Returns since when each agent has been idle whose node the block could do without."""
        crew = self.store.get("smembers", f"crew:{block}")
        first = self.store.get("hget", f"block:{block}", "first_agent")
        agents = self._hashes("agent", sorted(crew - {first}))
        return {name: float(one["idle_since"]) for name, one in agents if "idle_since" in one}

    def has_attached_client(self) -> bool:
        """Says whether a program that may submit more jobs is connected, or has lately asked about its jobs."""
        _, listeners = self.store.send([("PUBSUB", "NUMSUB", self.store.key(ATTACHED))])[0]
        return bool(listeners or self.store.get("exists", ATTACHED))

    def has_live_blocks(self, site: str) -> bool:
        return bool(self.store.get("scard", f"blocks:{site}"))

    def agents(self) -> dict[str, dict[str, str]]:
        """Returns the agents that hold a lease."""
        return dict(self._hashes("agent", self.store.get("zrange", "leases", 0, -1)))

    def site(self, name: str) -> SiteRecord:
        return SiteRecord(self.store.get("hgetall", f"site:{name}"))

    def nodes_aside(self, site: str) -> dict[str, str]:
        return dict(self.store.get("hgetall", f"aside:{site}"))

    def scheduler(self) -> dict[str, str] | None:
        """Returns the active scheduler's record, or None if no scheduler holds the lease."""
        leader = self.store.get("hgetall", "scheduler")
        return dict(leader) if float(leader.get("until", 0)) > self.store.now() else None

    def sites(self) -> dict[str, Site]:
        """Returns the sites of all projects, as the scheduler and the agents currently use them."""
        return self.projects().with_all_pools()

    def projects(self) -> Projects:
        return Projects.read(self.store)

    def all_sites(self) -> dict[str, Site]:
        """Returns all sites, including removed ones, whose blocks and logs may remain."""
        stored = self.store.get("hgetall", "all_sites")
        return {name: Site.from_json(json.loads(site)) for name, site in stored.items()}

    def site_names(self) -> list[str]:
        """Returns the names of `all_sites`."""
        return list(self.store.command("HKEYS", "all_sites"))

    def requested_state(self) -> RequestedState | None:
        stored = self.store.get("get", "wish")
        return RequestedState(stored) if stored else None

    def has_client(self) -> bool:
        return bool(self.store.get("exists", "client"))

    def snapshot(self, sites: Iterable[str]) -> Snapshot:
        names = list(sites)
        reply = self.store.script("client/snapshot", {"sites": names})
        groups = groups_from(reply.pop("groups"), reply["now"])
        capacities = dict(zip(names, map(_capacity, reply.pop("sites")), strict=True))
        stopping = {key.partition("|")[::2]: int(runs) for key, runs in pairs(reply.pop("stopping")).items()}
        return Snapshot(groups=groups, sites=capacities, stopping=stopping, **reply)

    def _hashes(self, kind: str, ids: list[str]) -> list[tuple[str, dict[str, str]]]:
        hashes = self.store.get_each("hgetall", [f"{kind}:{one}" for one in ids])
        return [(one, fields) for one, fields in zip(ids, hashes, strict=True) if fields]


def _capacity(site: dict[str, Any]) -> Capacity:
    queues = {queue.pop("shape"): Backlog(**queue) for queue in site["queues"]}
    return Capacity(site["agents"], Resources.read(site), site["node_memory"], queues, float(site["longest_time"]))
