"""Says whether a durable call that another run of the script has made still stands for this run's."""

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from ..client.provenance.records import Records
from ..client.provenance.staleness import Staleness
from ..client.session import Session
from ..model.records import JobRecord
from ..provenance.record import Role
from .identity import NOT_COMPARED, Identity


class Reuse:
    def __init__(self, session: Session, batch: str, environment: Mapping[str, str]) -> None:
        self._session, self._batch, self._environment = session, batch, environment
        self._stored = functools.lru_cache(maxsize=64)(functools.partial(session.reader.context, batch))
        self.identities: dict[str, Identity] = {}  # These are those of the open calls, by their names.

    def outdated(self, jobs: Sequence[JobRecord]) -> set[str]:
        """Takes jobs that are done, and returns the ids of those whose files or surroundings have changed."""
        recorded = [job for job in jobs if "record" in job.fields]
        if not recorded:
            return set()
        records = Records(self._session.reader, self._batch)
        records.load(token for job in recorded for token in job.fields["record"].split())
        found = Staleness(self._session).with_other_files(records, recorded)
        return found | {job.id for job in recorded if self._used_other_things(job, records)}

    def _used_other_things(self, job: JobRecord, records: Records) -> bool:
        used: dict[str, Any] = records.of_role(job.fields["record"].split(), Role.USED)
        if not used:
            return False
        if not (identity := self.identities.get(job.id.partition("/")[2])):
            return False  # Its call has been cancelled meanwhile.
        spec = job.spec
        if used["modules"] and spec["modules"] != identity.of_all_modules:
            return True
        if used["argv"] and self._stored(spec["shared"][1])["argv"][1:] != list(map(str, sys.argv[1:])):
            return True
        before = self._stored(job.fields["context"])["env"]
        names = (name for name in used["variables"] if not NOT_COMPARED.fullmatch(name))
        return any(before.get(name) != self._environment.get(name) for name in names)
