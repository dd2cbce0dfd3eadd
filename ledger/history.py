"""Reads the ledger's history for the dashboards. Every call to Redis is small, however many jobs there are."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..config.errors import Unreachable
from ..model.records import BatchRecord
from .reader import PAGE
from .store.connection import Refused, Store

_ENTRIES = 200
_SAMPLES = 2000
_NAMES = 20_000


class JobRuns(NamedTuple):
    """The raw ledger fields that say where and when a job ran. A missing field is False."""

    id: str
    state: str
    shape: str
    block: str
    host: str
    hosts: str
    started: str
    ended: str
    history: str
    life: str
    taken_cores: str
    attempts: str


class History:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._may_sort = True

    def current_batches(self, newest: int) -> list[BatchRecord]:
        """Returns all unfinished batches and the `newest` most recent ones, newest first."""
        names = {group.partition("|")[0] for group in self._store.get("smembers", "groups")}
        wanted = sorted(names.union(self._store.get("zrange", "batches", -newest, -1)))
        hashes = self._store.get_each("hgetall", [f"batch:{name}" for name in wanted])
        found = (BatchRecord(name, fields) for name, fields in zip(wanted, hashes, strict=True) if fields)
        return sorted(found, key=lambda batch: -batch.number("serial"))

    def batch_count(self) -> int:
        return int(self._store.get("zcard", "batches"))

    def ended_ids(self, batch: str, after: str) -> tuple[str, list[str]]:
        """Returns the next position, and one page of the ids that ended after the position `after` ("0" at first).

        A retried job appears once for each time that it ended.
        """
        entries = self._store.get("xrange", f"ended:{batch}", f"({after}", "+", _ENTRIES)
        return entries[-1][0] if entries else after, _ids(entries)

    def last_ended_ids(self, batch: str, count: int) -> list[str]:
        """Returns the ids of about so many jobs that ended last."""
        return _ids(self._store.get("xrevrange", f"ended:{batch}", "+", "-", count))[:count]

    def member_count(self, batch: str) -> int:
        """Returns the length of the batch's list of jobs, in which a forgotten job still has a place."""
        return int(self._store.get("llen", f"members:{batch}"))

    def member_names(self, batch: str, start: int, most: int = _NAMES) -> list[str]:
        """Returns part of the batch's list of jobs, in the order submitted. A forgotten job's name is empty."""
        return list(self._store.get("lrange", f"members:{batch}", start, start + most - 1))

    def neighbours(self, batch: str, name: str) -> tuple[str | None, str | None]:
        """Returns the names of the jobs that were submitted before and after this one."""
        if (position := self._store.command("LPOS", f"members:{batch}", name)) is None:
            return None, None
        ends = range(position, 0, -PAGE)
        before = (one for end in ends for one in self.member_names(batch, max(end - PAGE, 0), min(end, PAGE))[::-1])
        starts = range(position + 1, self.member_count(batch), PAGE)
        after = (one for start in starts for one in self.member_names(batch, start, PAGE))
        return next(filter(None, before), None), next(filter(None, after), None)

    def names_at(self, batch: str, positions: Iterable[int]) -> list[str]:
        key = self._store.key("members", batch)
        return [name for name in self._store.send([("LINDEX", key, at) for at in positions]) if name]

    def reports(self, ids: Sequence[str]) -> list[list[tuple[float, str]]]:
        """Returns some of the progress that each running job has reported: the seconds into its run, and the JSON."""
        lists = self._store.get_each("lrange", [f"reports:{job_id}" for job_id in ids], 0, -1)
        return [[(float(line.partition(" ")[0]), line.partition(" ")[2]) for line in lines] for lines in lists]

    def member_fields(self, batch: str, start: int, names: Sequence[str], fields: Sequence[str]) -> list[Sequence[Any]]:
        """Works like `job_fields` for neighbours in the batch's list, from `start` on, and is much quicker."""
        if self._may_sort:
            gets = [word for field in fields for word in ("GET", self._store.key("job", f"{batch}/*->{field}"))]
            # Redis refuses this command to an account that may read only some keys, but the script still works.
            with contextlib.suppress(Refused, Unreachable):
                flat = self._store.command(
                    "SORT_RO", f"members:{batch}", "BY", "nosort", "LIMIT", start, len(names), *gets
                )
                flat += [None] * (len(names) * len(fields) - len(flat))  # The batch may be being forgotten.
                return [flat[number :: len(fields)] for number in range(len(fields))]
        columns = self.job_fields(batch, names, fields)
        self._may_sort = False
        return columns

    def job_fields(self, batch: str, names: Sequence[str], fields: Sequence[str]) -> list[Sequence[Any]]:
        """Returns, for each field, its value in each job. A missing value is false."""
        rows = []
        for start in range(0, len(names), PAGE):
            ids = [f"{batch}/{name}" for name in names[start : start + PAGE]]
            rows += self._store.script("client/job_fields", {"ids": ids, "fields": fields})
        return list(zip(*rows, strict=True))

    def failed_ids(self, batch: str) -> set[str]:
        position, ids = 0, set[str]()
        while True:
            position, page = self._store.get("sscan", f"failed:{batch}", position, None, _SAMPLES)
            ids.update(page)
            if not position:
                return ids

    def queued_ids(self, sites: Iterable[str]) -> list[str]:
        """Returns the ids in the sites' work queues, whatever their batch."""
        keys = [f"lane:{site}|{queue}" for site in sites for queue in self._store.get("smembers", f"lanes:{site}")]
        return [job_id for ids in self._store.get_each("zrange", keys, 0, -1) for job_id in ids]

    def held_ids(self, batch: str) -> list[str]:
        """Returns the ids of the batch's jobs that agents have claimed or are running."""
        agents = self._store.get("zrange", "leases", 0, -1)
        held = self._store.get_each("smembers", [f"held:{agent}" for agent in agents])
        mine = (job_id for ids in held for job_id in ids if job_id.startswith(f"{batch}/"))
        return sorted(mine, key=lambda job_id: (len(job_id), job_id))

    def requeued_ids(self, batch: str, after: str) -> tuple[str, list[str]]:
        """Returns the next position in the events, and the batch's jobs requeued or replaced since `after`."""
        ids = []
        while entries := self._store.get("xrange", "events", f"({after}", "+", _SAMPLES):
            after = entries[-1][0]
            ids += [event["id"] for _, event in entries if event["event"] in ("job requeued", "job replaced")]
        return after, [job_id for job_id in ids if job_id.startswith(f"{batch}/")]

    def job_runs(self, ids: Sequence[str]) -> Iterator[JobRuns]:
        for start in range(0, len(ids), PAGE):
            page = ids[start : start + PAGE]
            rows = self._store.script("client/job_fields", {"ids": page, "fields": JobRuns._fields[1:]})
            yield from (JobRuns(job_id, *row) for job_id, row in zip(page, rows, strict=True) if row[0])

    def timeline(self, since: float, until: float) -> list[tuple[float, dict[str, int]]]:
        """Returns samples of `pending` and `running` jobs, `cores` and `busy_cores`. Each is valid until the next."""
        after = str(int(since * 1000))
        entries = self._store.get("xrevrange", "timeline", after, "-", 1)
        while page := self._store.get("xrange", "timeline", f"({after}", int(until * 1000), _SAMPLES):
            entries += page
            after = page[-1][0]
        return [(int(at.partition("-")[0]) / 1000, {key: int(n) for key, n in row.items()}) for at, row in entries]


def _ids(entries: list[Any]) -> list[str]:
    return [line.split(" ", 2)[2] for _, entry in entries for line in entry["jobs"].split("\n")]
