"""Lists selected jobs with their fields, parameters and results, in the order submitted or sorted."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ....config.errors import unknown
from ....ledger.reader import PAGE
from ....model.records import JobRecord
from ...session import Session
from .columns import column_key, columns_of, sort_key
from .selection import Selected, Selection, Target

Row = dict[str, Any]


class Listing:
    """Each entry of `sort` is a column, with a minus sign before it for the largest first."""

    def __init__(
        self,
        session: Session,
        targets: Sequence[Target],
        selection: Selection,
        sort: Sequence[str] = (),
        *,
        last_line: bool = False,
    ) -> None:
        self._reader, self._now = session.reader, session.store.now()
        self.selected = [Selected(session.reader, target, selection) for target in targets]
        self._outputs = None
        if last_line or any(column_key(entry.lstrip("-")) == "last_line" for entry in sort):
            from ..output.reading import Outputs

            self._outputs = Outputs(session)
        self._order = self._sorted(sort) if sort else None

    def jobs(self) -> Iterator[JobRecord]:
        if (order := self._order) is None:
            return itertools.chain(*self.selected)
        return (job for start in range(0, len(order), PAGE) for job in self._reader.jobs(order[start : start + PAGE]))

    def rows(self) -> Iterator[Row]:
        return map(self.row, self.jobs())

    def row(self, job: JobRecord) -> Row:
        return job.to_json(self._now) | ({"last_line": self._outputs.last_line(job)} if self._outputs else {})

    def _sorted(self, sort: Sequence[str]) -> list[str]:
        """Jobs that lack a value come last, in either direction."""
        keys, known = [column_key(entry.removeprefix("-")) for entry in sort], set[str]()
        entries: list[tuple[Any, ...]] = []
        for job in itertools.chain(*self.selected):
            columns = columns_of(self.row(job))
            entries.append((*map(columns.get, keys), job.id))
            if not known.issuperset(keys):
                known.update(columns)
        for key in sorted(set(keys) - known) if entries else ():
            raise unknown(
                "column to sort by",
                key,
                (name for name in known if not name.startswith(("job", "param_", "param.", "result_", "result."))),
            )
        for index in reversed(range(len(keys))):
            given = [entry for entry in entries if entry[index] not in (None, "")]
            given.sort(key=lambda entry: sort_key(entry[index]), reverse=sort[index].startswith("-"))
            given.sort(key=lambda entry: sort_key(entry[index])[0])  # Text, such as NA, stays behind the numbers.
            entries = given + [entry for entry in entries if entry[index] in (None, "")]
        return [entry[-1] for entry in entries]
