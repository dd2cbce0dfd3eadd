"""What the agent's loop tells `Claims` (events), and what that tells the loop to do (actions)."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from ...ledger.sync import Answer, Report
from ...queues.consumer import Delivery
from ..run import Run


class Delivered(NamedTuple):
    delivery: Delivery


class Answered(NamedTuple):
    """The ledger has answered a report. Without `may_start`, all that it grants is given back."""

    report: Report
    answer: Answer
    may_start: bool


class RunEnded(NamedTuple):
    run: Run
    may_start: bool


class Tick(NamedTuple):
    """The agent wants work. `results_pending` says that the ledger has not yet heard of all the ends."""

    running: Collection[Run]
    time_left: float
    results_pending: bool


class StopClaiming(NamedTuple):
    """The agent takes nothing more, and gives back all that has not started."""


Event = Delivered | Answered | RunEnded | Tick | StopClaiming


class Start(NamedTuple):
    run: Run
    prefetched: bool  # If so, the ledger does not know yet that it starts.


class Settle(NamedTuple):
    """Acknowledge a message, or put it back into its queue."""

    delivery: Delivery
    taken: bool


class Subscribe(NamedTuple):
    """Take about so many unsettled messages from each queue, and none from the others."""

    credits: Mapping[str, int]
    priority: int = 0  # RabbitMQ gives a message to an agent of a lower priority only if no other has credit.


Action = Start | Settle | Subscribe
