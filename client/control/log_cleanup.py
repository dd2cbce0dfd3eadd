"""Removes the agents' logs that no batch refers to any more."""

from collections import defaultdict
from collections.abc import Mapping

from ...remote.connect import runner_for
from ...remote.errors import SiteError
from ..session import Session


def remove_unused_logs(session: Session, logs: Mapping[str, tuple[str, str]]) -> None:
    """Removes the `logs` of a forgotten batch. The log of an agent that may still write is left for a later call."""
    reader, editor = session.reader, session.editor
    editor.note_unused_logs(logs)
    if not (spare := reader.unused_logs()):
        return
    in_use = {agent for batch in reader.batches() for agent in reader.logs(batch.name)}
    by_site: dict[str, dict[str, str]] = defaultdict(dict)
    for agent in spare.keys() - in_use - reader.agents().keys():
        site, path = spare[agent]
        by_site[site][agent] = path
    sites = reader.all_sites()
    for name, paths in by_site.items():
        try:
            runner_for(sites[name], session.settings.home).remove(*paths.values())
            editor.drop_unused_logs(list(paths))
        except SiteError as error:
            session.notify(f"logs at {name} were left in place: {error}")
