"""Makes the jobs of a batch script."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ....batch_scripts.directives.batch_script import BatchScript
from ....batch_scripts.directives.request import Dependency, Request, Wait
from ....config.errors import BadInput
from ....config.jobs.fields import check_fields, completed
from ....config.jobs.streams import STREAMS
from ....config.site import HERE, Site
from ....ledger.submitting.spool import NewJob
from .entries import ScriptEntry, to_store

Resolve = Callable[[Dependency, str], list[str]]  # It gets the job's name too, and returns batches or jobs.


def resources_of(request: Request, sites: Iterable[Site]) -> dict[str, Any]:
    """Tasks that fit no node are spread over several, at the sites that have several."""
    known = [site for site in sites if site.name != HERE or site.cores_per_node > 1]
    can_spread = any(not site.traits.one_machine for site in known)
    return request.resources(max(site.cores_per_node for site in known) if can_spread else None)


def script_jobs(
    script: BatchScript, command: Sequence[str], entry: ScriptEntry, fields: Mapping[str, Any], resolve: Resolve | None
) -> Iterator[NewJob]:
    """`fields` has the resources, and whatever overrides the directives. Without `resolve`, nothing is waited for."""
    request, origin, script_id, stored = script.request, command[0], entry.id, to_store(entry)
    waits = [(one, resolve(one, request.name)) for one in request.dependencies] if resolve else []
    if _share_a_file(script, script_id, fields):
        request.append = True
        request.notes.append(f"{origin}: all its jobs write to one file, so each adds to it and none empties it")
    for job in request.identities(script_id):
        index = None if job.array_index is None else str(job.array_index)
        own: dict[str, Any] = {"command": list(command), "name": index or request.name, "cwd": request.cwd}
        for dependency, mentions in waits:
            by_index = dependency.wait is Wait.SAME_INDEX and index
            key = "after_any" if dependency.wait in (Wait.END, Wait.SAME_NAME) else "after"
            own.setdefault(key, []).extend(f"{one}/{index}" if by_index and "/" not in one else one for one in mentions)
        given = {key: _with_index(value, index) for key, value in fields.items()} if index else fields
        try:
            spec = completed(check_fields(given), check_fields(own | script.streams(job) | {"env": request.env}))
        except BadInput as error:
            raise BadInput(f"{origin}: {error}") from None
        if index:
            spec["params"] = [("index", index)]
        yield NewJob(spec | {"script": script.stored(job)}, origin, script=stored)


def _with_index(value: Any, index: str) -> Any:
    if isinstance(value, dict):
        return {key: _with_index(item, index) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_index(item, index) for item in value]
    return value.replace("{index}", index) if isinstance(value, str) else value


def _share_a_file(script: BatchScript, script_id: int, fields: Mapping[str, Any]) -> bool:
    """The batch system would let them overwrite each other's output."""
    pair = [script.streams(job) for job in itertools.islice(script.request.identities(script_id), 2)]
    if len(pair) < 2 or script.request.append:
        return False
    shared = (pair[0].get(key) for key in STREAMS[1:] if key not in fields and pair[0].get(key) == pair[1].get(key))
    return any(path and path != "/dev/null" for path in shared)
