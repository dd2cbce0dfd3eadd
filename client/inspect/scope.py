"""What a listing covers: the command's own project, or all."""

import functools

from ...config.site import HERE
from ...model.records import BatchRecord
from ...model.text import declared_name
from ..session import Session


class Scope:
    def __init__(self, session: Session, every_project: bool) -> None:
        self.session, self.reader, self.projects = session, session.reader, session.reader.projects()
        own = session.project.number
        self.number = None if every_project or (len(self.projects.paths), own) == (1, 0) else own

    @functools.cached_property
    def _split(self) -> tuple[list[BatchRecord], list[BatchRecord]]:
        return self.session.batches()

    @property
    def batches(self) -> list[BatchRecord]:
        return self.reader.batches() if self.number is None else self._split[0]

    @property
    def others(self) -> list[BatchRecord]:
        """Returns the batches that it leaves out."""
        return [] if self.number is None else self._split[1]

    def path_of(self, batch: BatchRecord) -> str | None:
        return None if batch.project is None else self.projects.paths[batch.project] or None

    def has_site(self, name: str) -> bool:
        return self.number is None or name == HERE or self._holders.get(name) == self.number

    def site_name(self, name: str) -> str:
        return name if self.number is None else declared_name(name)

    @functools.cached_property
    def _holders(self) -> dict[str, int]:
        return {name: site.project_number for name, site in self.reader.all_sites().items()}
