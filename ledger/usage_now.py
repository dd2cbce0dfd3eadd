"""Asks agents what their jobs use at this moment. Nothing is measured, sent or stored unless somebody asks."""

import time
from collections.abc import Iterable, Mapping

import msgpack

from ..model.usage_now import UsageNow
from .store.connection import Store
from .store.signals import Subscription

_ANSWERS = "usage_now"
_PATIENCE = 1.0

Usages = Mapping[tuple[str, int], UsageNow]  # Each key has a job's id and its run's ticket.


def channel_of(agent: str) -> str:
    return f"measure:{agent}"


def ask(store: Store, agents: Iterable[str]) -> Usages:
    """An agent that does not answer in time is left out."""
    asked, found = list(agents), dict[tuple[str, int], UsageNow]()
    if not asked:
        return found
    subscription = Subscription(store, [_ANSWERS])
    try:
        subscription.open()
        listeners = store.send([("PUBLISH", store.key(channel_of(agent)), "") for agent in asked])
        awaited = {agent for agent, count in zip(asked, listeners, strict=True) if count}
        deadline = time.monotonic() + _PATIENCE
        while awaited and (left := deadline - time.monotonic()) > 0:
            for agent, rows in map(msgpack.unpackb, subscription.payloads(left)):
                awaited.discard(agent)
                found.update(((job_id, ticket), UsageNow(*usage)) for job_id, ticket, usage in rows)
    finally:
        subscription.close()
    return found


def answer(store: Store, agent: str, usages: Usages) -> None:
    rows = [(*claim, usage) for claim, usage in usages.items()]
    store.send([("PUBLISH", store.key(_ANSWERS), msgpack.packb([agent, rows]))])
