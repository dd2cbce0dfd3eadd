"""Reads a Flux instance's queues, with their limits and nodes. Flux does not count memory."""

import json
import re
from collections import Counter

from ...remote.errors import SiteError
from ..allocation.flux import resources_by_rank
from .info import DAMAGED, Ask, Choice, Node, QueueInfo, choose_queue

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def flux(ask: Ask, choice: Choice) -> QueueInfo:
    try:
        return _queue(ask, choice)
    except DAMAGED:
        raise SiteError("its settings or its resources are unreadable") from None


def _queue(ask: Ask, choice: Choice) -> QueueInfo:
    config = json.loads(ask(["flux", "config", "get"]))
    queues, policy = config.get("queues", {}), config.get("policy", {})
    default = policy.get("jobspec", {}).get("defaults", {}).get("system", {}).get("queue", "")
    queue = choose_queue(list(queues), [choice.queue or "", default]) if queues else None
    of_queue = queues[queue].get("policy", {}).get("limits", {}) if queue else {}
    of_all = policy.get("limits", {})

    def size(bound: str, name: str) -> int:
        """The queue's limit overrides the instance's, and -1 lifts it."""
        found = [limits.get("job-size", {}).get(bound, {}).get(name) for limits in (of_queue, of_all)]
        return max(next((int(amount) for amount in found if amount is not None), 0), 0)

    listing = ask(["flux", "resource", "R", "--states=all", *([f"--queue={queue}"] if queue else [])])
    ranks = resources_by_rank(json.loads(listing)["execution"]).values()
    most = {"cpu": size("max", "ncores"), "gres/gpu": size("max", "ngpus")}
    return QueueInfo(
        "flux",
        queue,
        Counter(Node(len(ids.get("core", ())), 0, len(ids.get("gpu", ()))) for ids in ranks),
        _seconds(of_queue.get("duration", of_all.get("duration", 0))),
        size("max", "nnodes"),
        list(queues),
        narrowest=size("min", "nnodes"),
        most_per_job={name: amount for name, amount in most.items() if amount},
    )


def _seconds(duration: object) -> int:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhd]?)", str(duration), re.ASCII)
    return int(float(found[1]) * _SECONDS[found[2]]) if found else 0
