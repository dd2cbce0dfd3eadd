"""The numeric ids of batch scripts, however they were submitted.

The key `scripts` is a sorted set of each script's description, by its id. A submission adds to it as it is accepted.
"""

import time
from collections.abc import Collection, Sequence

from ..reader import PAGE
from ..store.connection import Store

_KEY = "scripts"
_YEAR_2026 = 1_767_225_600


def seconds_since_2026() -> int:
    return max(int(time.time()) - _YEAR_2026, 0)


class ScriptIds:
    def __init__(self, store: Store) -> None:
        self.store = store

    def reserve(self, count: int) -> int:
        """Returns the first of `count` numbers that no other script gets."""
        # The numbers start from the clock, because tools would take the files of an earlier ledger's jobs for new.
        key = self.store.key("serials")
        _, end = self.store.send([("HSETNX", key, "script", seconds_since_2026()), ("HINCRBY", key, "script", count)])
        return int(end) - count

    def of_batch(self, batch: str, key: str) -> int | None:
        """Returns the id under which the batch has accepted the script that this key describes."""
        found = self.store.get("hget", f"scripts:{batch}", key)
        return found and int(found)

    def remove(self, script_ids: Collection[int]) -> None:
        self.store.send([("ZREMRANGEBYSCORE", self.store.key(_KEY), one, one) for one in script_ids])

    def all(self) -> list[str]:
        return list(self.store.get("zrange", _KEY, 0, -1))

    def covering(self, ids: Collection[int]) -> list[str]:
        """Returns the script at or just below each id, because an array's jobs have the ids that follow its own."""
        key = self.store.key(_KEY)
        replies = self.store.send([("ZREVRANGEBYSCORE", key, one, "-inf", "LIMIT", 0, 1) for one in sorted(ids)])
        return list(dict.fromkeys(text for found in replies for text in found))

    def job_fields(self, ids: Sequence[str], names: Sequence[str]) -> list[dict[str, str]]:
        """Returns these fields of each job. A job that does not exist has none."""
        pages = (ids[start : start + PAGE] for start in range(0, len(ids), PAGE))
        rows = (row for page in pages for row in self.store.script("client/job_fields", {"ids": page, "fields": names}))
        return [{name: value for name, value in zip(names, row, strict=True) if value} for row in rows]
