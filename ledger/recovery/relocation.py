"""Mends the ledger after its home has been moved, or after it has gone back to an earlier state."""

import json
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from ...config import limits
from ...config.site import HERE, Site
from ...model.reasons import Why
from ...model.states import BlockState
from ..reader import Reader
from ..store.connection import Store
from ..store.fields import as_text
from ..submitting.script_ids import seconds_since_2026

# No ledger gives out numbers as quickly as this, per second.
_FASTEST = {"ticket": 50_000, "batch": 5_000, "hook": 5_000}


def renumber(store: Store, earlier_script_id: int) -> int:
    """Skips the numbers that may have been given out since the ledger's state. Returns the next script's id.

    Tools keep scripts' ids in 32 bits, which leaves no room to follow the clock. So they skip as many as a batch can
    have, and a random number more, because the same backup may be restored in several places.
    """
    seconds = seconds_since_2026()
    last = max(int(store.get("hget", "serials", "script") or 0), earlier_script_id, seconds)
    script_id = last + limits.BATCH_JOBS + secrets.randbelow(limits.BATCH_JOBS)
    serials = {name: seconds * rate for name, rate in _FASTEST.items()} | {"script": script_id}
    store.script("client/renumber", {"serials": serials})
    return script_id


def end_blocks(store: Store) -> None:
    """The blocks may belong to a home that is still in use, so they are not cancelled."""
    reader = Reader(store)
    for block in (block for name in reader.site_names() for block in reader.live_blocks(name)):
        change = {"state": BlockState.ENDED, "fields": as_text({"reason": Why.HOME_MOVED()})}
        store.script("scheduler/block", {"id": block.id} | change)


def use_copies(store: Store, copies: Mapping[str, Path]) -> None:
    """Makes the batches read their output from these files on this machine. The keys are agents."""
    reader = Reader(store)
    for batch in reader.batches() if copies else ():
        for agent in reader.logs(batch.name).keys() & copies.keys():
            store.command("HSET", f"logs:{batch.name}", agent, f"{HERE} {copies[agent]}")
    for agent in reader.unused_logs().keys() & copies.keys():
        store.command("HSET", "spare_logs", agent, f"{HERE} {copies[agent]}")


def stored_home(reader: Reader) -> Path | None:
    """The site of `--here` has no settings, so its folder is always inside the home."""
    site = reader.all_sites().get(HERE)
    return Path(site.workdir).parents[1] if site else None


def moved_logs(reader: Reader, old: Path, new: Path) -> Iterator[tuple[str, str, str, str]]:
    """Yields the key, the agent, the site and the new path of each output log that was in the old home."""
    sites = reader.all_sites()
    places = {f"logs:{batch.name}": reader.logs(batch.name) for batch in reader.batches()}
    for key, logs in (places | {"spare_logs": reader.unused_logs()}).items():
        for agent, (site, path) in logs.items():
            if not sites[site].ssh and Path(path).is_relative_to(old):
                yield key, agent, site, str(new / Path(path).relative_to(old))


def relocate(store: Store, old: Path, new: Path) -> None:
    """The sites change last, so that it is all done again if this is interrupted."""
    reader = Reader(store)
    store.send(
        [("HSET", store.key(key), agent, f"{site} {path}") for key, agent, site, path in moved_logs(reader, old, new)]
    )
    end_blocks(store)
    store.command("HDEL", "serials", "tag")  # Blocks' names start afresh.

    def moved(site: Site) -> dict[str, object]:
        is_inside = not site.ssh and Path(site.workdir).is_relative_to(old)
        return (replace(site, workdir=str(new / Path(site.workdir).relative_to(old))) if is_inside else site).to_json()

    sites = json.dumps({name: moved(site) for name, site in reader.projects().sites.items()})
    store.command("HSET", "settings", "sites", sites, "digest", "moved")
    every = (word for name, site in reader.all_sites().items() for word in (name, json.dumps(moved(site))))
    store.command("HSET", "all_sites", *every)
