"""Reads a batch script that was given to `run`, `submit` or `plan`."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ....batch_scripts.directives.batch_script import (
    BatchScript,
    check_script,
    has_directives,
    read_script,
    script_text,
    unmet_expectation,
)
from ....batch_scripts.directives.lsf import UNIT_VARIABLE
from ....batch_scripts.directives.request import read_array
from ....config.errors import BadInput
from ....config.jobs.fields import check_fields
from ....config.site import Site
from ....ledger.submitting.spool import NewJob
from ..destination import Destination
from . import entries
from .jobs import Resolve, resources_of, script_jobs


def script_in(
    data: bytes, label: str, array: str | None, sites: Callable[[], Mapping[str, Site]]
) -> BatchScript | None:
    """Returns None if the data has no directive. `array` overrides the script's own."""
    text = script_text(data)
    if not has_directives(text):
        return None
    check_script(data, label)
    units = {site.env[UNIT_VARIABLE] for site in sites().values() if UNIT_VARIABLE in site.env}
    script = read_script(text, label, {**os.environ, UNIT_VARIABLE: units.pop()} if len(units) == 1 else os.environ)
    if array is not None:
        try:
            script.request.array = read_array(array)
        except BadInput as error:
            raise BadInput(f"--array: {error}") from None
    return script


def file_jobs(
    script: BatchScript,
    command: Sequence[str],
    fields: Mapping[str, Any],
    destination: Destination,
    notify: Callable[[str], None],
) -> Iterator[NewJob]:
    """The command's options in `fields` override the directives, as those of sbatch would."""
    request, batch = script.request, destination.batch
    for name, count in check_fields({key: fields.get(key) for key in ("nodes", "tasks")}).items():
        setattr(request, name, count)
    sites = [site for name, site in destination.sites.items() if name in fields.get("sites", destination.sites)]
    resources = resources_of(script, request, sites, command[0])
    if "cores" in fields:  # The job's variables must name them, as if the script had asked.
        request.cores_per_task = request.cores_per_task or 1
    if "timeout" in fields:
        resources.pop("time", None)
    resolve: Resolve | None = None
    if request.dependencies and destination.session and not fields.keys() & {"after", "after_any"}:
        from . import dependencies

        resolve = functools.partial(dependencies.resolve, destination.session(), batch)
    shown = resources | check_fields(
        {key: fields[key] for key in resources.keys() & fields.keys() if "{" not in str(fields[key])}
    )
    name = fields.get("name", "{index}" if request.array else request.name)
    entry = entries.entry_of(request, command, shown)._replace(batch=batch, job_name=name)
    if destination.session and destination.is_stored:
        session = destination.session()
        entry = session.with_retry(functools.partial(entries.with_id, session.store, entry))
    jobs = script_jobs(script, command, entry, resources | dict(fields), resolve)
    first = next(jobs)
    unmet = None if request.array else unmet_expectation(script.text, command[0], is_array=False, is_read=True)
    held = f"its jobs are held until you run `pilotq resume {batch}`" if request.is_held else None
    for note in filter(None, [*request.notes, unmet, held]):
        notify(note)
    yield first
    yield from jobs
