"""Gathers the entries of runs' records for the ledger, which needs each only once for a batch."""

from collections.abc import Sequence

from ...ledger.sync import Grant

_KEPT = 50_000


class Entries:
    def __init__(self) -> None:
        self._sent: set[tuple[str, str]] = set()
        self._unsent: dict[tuple[str, str], list[str]] = {}

    def record(self, grant: Grant, entries: Sequence[tuple[str, str]]) -> str:
        """Returns the record, and notes the entries that are new."""
        serial = grant.batch_serial
        for token, text in entries:
            if (serial, token) not in self._sent:
                self._sent.add((serial, token))
                self._unsent.setdefault((grant.id.partition("/")[0], serial), []).extend((token, text))
        return " ".join(dict(entries))

    def take(self) -> list[tuple[str, str, list[str]]]:
        unsent, self._unsent = self._unsent, {}
        if len(self._sent) > _KEPT:
            self._sent.clear()
        return [(batch, serial, words) for (batch, serial), words in unsent.items()]
