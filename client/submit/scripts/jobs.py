"""Makes the jobs of a batch script."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ....batch_scripts.directives.batch_script import BatchScript, check_steps
from ....batch_scripts.directives.choices import choose_sites
from ....batch_scripts.directives.request import Dependency, Per, Request, Wait, Whole
from ....config.errors import BadInput
from ....config.jobs.fields import check_fields, completed
from ....config.jobs.streams import STREAMS
from ....config.site import HERE, Site
from ....ledger.submitting.spool import NewJob
from ....ledger.submitting.submission import Hold
from .entries import ScriptEntry, to_store

Resolve = Callable[[Dependency, str], list[str]]  # It gets the job's name too, and returns batches or jobs.


_FIELDS = {
    **dict.fromkeys((Wait.SUCCESS, Wait.SAME_INDEX), ("after",)),
    **dict.fromkeys((Wait.END, Wait.SAME_NAME), ("after_any",)),
    Wait.FAILURE: ("after_any", "after_failure"),  # It waits for all of an array to end.
    Wait.START: (),
}


def resources_of(script: BatchScript, request: Request, sites: Sequence[Site], label: str) -> dict[str, Any]:
    """Returns the fields that say what the jobs need, and where they may run. It adds to the request's notes."""
    chosen = choose_sites(request, [site for site in sites if site.name != HERE] or sites)
    request.notes += chosen.notes
    # Tasks that fit no node are spread over several, at the sites that have several.
    known = [site for site in chosen.sites if site.name != HERE or site.cores_per_node > 1]
    can_spread = any(not site.traits.one_machine for site in known)
    fields = request.resources(max(site.cores_per_node for site in known) if can_spread else None)
    if request.whole is Whole.CORES and request.memory and request.memory.per is Per.CORE and known:
        # It gets that much for each of the node's cores, and not only for those that it asked for.
        each = request.memory.size
        on_node = (min(each * site.cores_per_node, site.memory_per_node or math.inf) for site in known)
        fields["memory"] = max(fields["memory"], int(min(on_node)))
    may_be_slurm = any(site.lrm in script.dialect.lrm or not site.traits.submits_blocks for site in chosen.sites)
    check_steps(script, label, spans_nodes_off_slurm=fields["nodes"] > 1 and can_spread and not may_be_slurm)
    # On a cluster that gives only whole nodes, a script may count on all their cores without asking.
    gives_whole = [site.exclusive or site.shared_nodes is False for site in chosen.sites]
    if fields["nodes"] > 1 and gives_whole and all(gives_whole):
        request.whole = Whole.CORES
    pools = {name for site in chosen.sites for name in site.pools}
    uses = request.uses | {name: count for name, count in request.licences.items() if name in pools}
    if request.licences.keys() - pools:
        request.notes.append(f"{label}: its licences are not counted, as the table [resources] does not declare them")
    named = {"sites": [site.name for site in chosen.sites]} if chosen.is_narrowed else {}
    return fields | named | ({"uses": uses} if uses else {})


def script_jobs(
    script: BatchScript, command: Sequence[str], entry: ScriptEntry, fields: Mapping[str, Any], resolve: Resolve | None
) -> Iterator[NewJob]:
    """`fields` has the resources, and whatever overrides the directives. Without `resolve`, nothing is waited for."""
    request, origin, script_id, stored = script.request, command[0], entry.id, to_store(entry)
    waits = [(one, resolve(one, request.name)) for one in request.dependencies] if resolve else []
    starts = [(target, one.delay) for one, targets in waits if one.wait is Wait.START for target in targets]
    hold = Hold(request.is_held, request.begin or 0.0, starts)
    if _share_a_file(script, script_id, fields):
        request.append = True
        request.notes.append(f"{origin}: all its jobs write to one file, so each adds to it and none empties it")
    for job in request.identities(script_id):
        index = None if job.array_index is None else str(job.array_index)
        own: dict[str, Any] = {"command": list(command), "name": index or request.name, "cwd": request.cwd}
        for dependency, mentions in waits:
            by_index = dependency.wait is Wait.SAME_INDEX and index
            parents = [f"{one}/{index}" if by_index and "/" not in one else one for one in mentions]
            for key in _FIELDS[dependency.wait]:
                own.setdefault(key, []).extend(parents)
        unchecked = {"after_failure": own.pop("after_failure")} if "after_failure" in own else {}
        given = {key: _with_index(value, index) for key, value in fields.items()} if index else fields
        try:
            spec = completed(check_fields(given), check_fields(own | script.streams(job) | {"env": request.env}))
        except BadInput as error:
            raise BadInput(f"{origin}: {error}") from None
        if index:
            spec["params"] = [("index", index)]
        yield NewJob(spec | unchecked | {"script": script.stored(job)}, origin, script=stored, hold=hold)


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
