"""Adds the links that release 0.1.0 left out: those to a parent that was done by the time they were made.

They matter only when a parent runs again or a batch grows, so they are added just before that can happen.
"""

import functools
import itertools
import json
from collections.abc import Callable, Iterator

from ....model.states import JobState
from ...editor import Editor
from ...reader import PAGE, Reader
from ...store.connection import Store
from .barriers import Seen, Target


def restore_links(store: Store) -> None:
    for batch in store.get("smembers", "unlinked"):
        Editor(store).finish_deferred_steps()

        @functools.lru_cache(maxsize=4 * PAGE)
        def children(parent: str) -> set[str]:
            return {entry.partition(" ")[2] for entry in store.get("lrange", f"children:{parent}", 0, -1)}

        reader, barriers = Reader(store), store.get("lrange", f"gates:{batch}", 0, -1)
        links = itertools.chain(
            _of_jobs(reader, batch, barriers), *(_of_barrier(reader, one, children) for one in barriers)
        )
        missing = ((child, parent) for child, parent in links if child not in children(parent))
        while page := list(itertools.islice(missing, PAGE)):
            store.script("client/restore_links", {"links": page})
        store.command("SREM", "unlinked", batch)


def _of_jobs(reader: Reader, batch: str, barriers: list[str]) -> Iterator[tuple[str, str]]:
    for page in reader.member_pages(batch):
        for job in reader.job_fields(page, ["spec"]):
            for mention in job.spec.get("after", ()) if '"after"' in job.fields["spec"] else ():
                jobs = [parent.id for parent in reader.job_fields([f"{batch}/{mention}", mention], [])]
                yield from ((job.id, one) for one in jobs[:1] or barriers if jobs or one.endswith(f"/{mention}"))


def _of_barrier(reader: Reader, barrier: str, children: Callable[[str], set[str]]) -> Iterator[tuple[str, str]]:
    """It was made for the batch's jobs up to the first one that is neither done nor linked to it."""
    batch = barrier.rpartition("/")[2]
    if not (record := reader.batch(batch)) or reader.store.get("hexists", f"gate:{barrier}", "target"):
        return
    jobs, seen = (job for page in reader.member_pages(batch) for job in reader.job_fields(page, [])), 0
    for job in itertools.takewhile(lambda job: job.state is JobState.DONE or barrier in children(job.id), jobs):
        seen += 1
        yield barrier, job.id
    reader.store.command("SADD", f"barriers:{batch}", barrier)
    target = Target(batches={batch: Seen(record.fields["serial"], seen)})
    reader.store.command("HSET", f"gate:{barrier}", "target", json.dumps(target._asdict()))
