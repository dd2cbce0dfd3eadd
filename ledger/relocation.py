"""Updates the paths in the ledger after its home has been moved, or restored in another place."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..config.site import HERE, Site
from ..model.reasons import Why
from ..model.states import BlockState
from .connection import Store
from .fields import as_text
from .reader import Reader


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
    # The blocks belong to the old home, which may still be in use. So they are not cancelled, and names start afresh.
    for block in (block for name in reader.site_names() for block in reader.live_blocks(name)):
        change = {"state": BlockState.ENDED, "fields": as_text({"reason": Why.HOME_MOVED()})}
        store.script("scheduler/block", {"id": block.id} | change)
    store.command("HDEL", "serials", "tag")

    def moved(site: Site) -> dict[str, object]:
        is_inside = not site.ssh and Path(site.workdir).is_relative_to(old)
        return (replace(site, workdir=str(new / Path(site.workdir).relative_to(old))) if is_inside else site).to_json()

    sites = json.dumps({name: moved(site) for name, site in reader.sites().items()})
    store.command("HSET", "settings", "sites", sites, "digest", "moved")
    every = (word for name, site in reader.all_sites().items() for word in (name, json.dumps(moved(site))))
    store.command("HSET", "all_sites", *every)
