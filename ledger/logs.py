"""The ledger's notes of which output must leave the disk. lua/library/logs.lua makes them."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ..config.errors import Unreachable
from ..model.states import AgentState, BlockState
from .reader import Reader
from .store.connection import Refused, Store

_BACKUP_LEASE_SECONDS = 120.0


class SpareLog(NamedTuple):
    agent: str
    site: str
    path: str
    is_removable: bool  # No batch needs it, and its agent can't write to it again.
    erasures: list[str]

    @property
    def last_tickets(self) -> dict[str, int]:
        """Returns the last ticket whose output must go, for each batch's name or job's id."""
        entries = sorted((int(ticket), owner) for ticket, owner in (text.split(" ", 1) for text in self.erasures))
        return {owner: ticket for ticket, owner in entries}


class Logs:
    def __init__(self, store: Store) -> None:
        self._store, self._reader = store, Reader(store)

    def to_clean(self) -> list[SpareLog]:
        """Returns none while a backup runs. One that starts later has a ledger in which all of these are forgotten."""
        store, places = self._store, self._reader.unused_logs()
        if not places:
            return []
        agents = store.get_each("hgetall", [f"agent:{agent}" for agent in places])
        users = store.command("HMGET", "log_users", *places)
        erasures = store.get_each("smembers", [f"erasures:{agent}" for agent in places])
        logs = [
            SpareLog(agent, *places[agent], not used and self._is_gone(record), sorted(erased))
            for agent, record, used, erased in zip(places, agents, users, erasures, strict=True)
        ]
        if store.command("ZCOUNT", "backups", store.now(), "+inf"):
            return []
        return [log for log in logs if log.is_removable or log.erasures]

    def cleaned(self, log: SpareLog) -> None:
        request = {"agent": log.agent, "erased": log.erasures, "removed": log.is_removable}
        self._store.script("client/log_cleaned", request)

    def compact_ledger(self) -> bool:
        """Has Redis rewrite its files if they hold forgotten jobs, and waits for that. Returns whether they did."""
        store = self._store
        forgotten = int(store.get("get", "uncompacted") or 0)
        if not forgotten or self._reader.snapshot(()).deferred_steps:
            return False
        self._await_rewrite()  # One that is under way may have begun before the jobs were forgotten.
        with contextlib.suppress(Refused):  # Another has just begun.
            store.send([("BGREWRITEAOF",)])
        if self._await_rewrite():
            store.command("DECRBY", "uncompacted", forgotten)
        return True

    def _await_rewrite(self) -> bool:
        while True:
            with self._store.guarded():
                state = self._store.redis.info("persistence")
            if not (state["aof_rewrite_in_progress"] or state["aof_rewrite_scheduled"]):
                return bool(state["aof_last_bgrewrite_status"] == "ok")
            time.sleep(0.02)

    @contextlib.contextmanager
    def kept(self) -> Iterator[Callable[[], bool]]:
        """Keeps all output on the disk for a backup. It yields a function that says whether that has always held."""
        token, ended, lapsed = secrets.token_hex(8), threading.Event(), threading.Event()

        def renew() -> bool:
            now = self._store.now()
            self._store.command("ZREMRANGEBYSCORE", "backups", "-inf", now)
            return not self._store.command("ZADD", "backups", now + _BACKUP_LEASE_SECONDS, token)

        def keep_renewing() -> None:
            while not ended.wait(_BACKUP_LEASE_SECONDS / 10):
                with contextlib.suppress(Unreachable):
                    if not renew():
                        lapsed.set()

        renew()
        threading.Thread(target=keep_renewing, daemon=True).start()
        try:
            yield lambda: renew() and not lapsed.is_set()
        finally:
            ended.set()
            with contextlib.suppress(Unreachable):
                self._store.command("ZREM", "backups", token)

    def _is_gone(self, agent: Mapping[str, str]) -> bool:
        if agent.get("state") != AgentState.LOST:
            return agent.get("state") in (None, AgentState.LEFT)
        block = self._reader.block(agent["block"])
        return not block or (block.state is BlockState.ENDED and not block.is_manual)
