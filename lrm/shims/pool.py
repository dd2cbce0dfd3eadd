"""What the shims need of the rest of pilotq."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ...config.site import Site
from ...model.records import JobRecord
from ..directives.batch_script import BatchScript
from ..directives.request import Identity


class ScriptEntry(NamedTuple):
    """One submission of a script. It holds what listings show, so that they need not read each job's script."""

    id: int
    name: str
    submitted: float
    indexes: str | None  # These are an array's ranges.
    limit: int | None
    resources: Mapping[str, Any]  # These are fields of its jobs.
    labels: Mapping[str, str]
    streams: Mapping[str, str]
    folder: str
    command: str
    batch: str | None = None  # Unless this and the next are given, they follow from its id.
    job_name: str | None = None  # In an array's, {index} stands for each job's index.


class ScriptJob(NamedTuple):
    entry: ScriptEntry
    identity: Identity
    record: JobRecord  # It has only the fields that describe its state and its latest run.


class Pool(Protocol):
    def sites(self) -> Mapping[str, Site]:
        """Returns the sites that jobs may run at."""

    def submit(self, script: BatchScript, command: Sequence[str], site_names: Sequence[str], *, test: bool) -> int:
        """Stores the script's jobs, and returns its id. With `test` it only checks them."""

    def jobs(self, ids: Collection[int] | None, wanted: Callable[[ScriptEntry], bool]) -> list[ScriptJob]:
        """Returns the jobs of the wanted scripts, in the order submitted. An id stands for all of its script."""

    def cancel(self, jobs: Sequence[ScriptJob]) -> None: ...

    def wait(self, script_id: int) -> list[ScriptJob]:
        """Returns the script's jobs, once they have all ended."""
