"""From RabbitMQ's deliveries, through claims, to runs that may start."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ...config.jobs.fit import time_needed
from ...config.site import Site
from ...ledger.sync import Answer, Claim, QueueView, Report
from ...model.shape import parse_shape
from ...queues.consumer import Consumer, Delivery
from ..run import Run
from .node_resources import NodeResources
from .plan import ClaimPlan, WorkQueue, plan_claims
from .runtime import RuntimeEstimator

PREFETCH_SECONDS = 1.0
# A backlog that yields no delivery for this long is being staged, or is in other agents' hands.
_PROMISE_SECONDS = 0.3


class _Claiming(NamedTuple):
    queue: str
    gpus: list[str] | None  # None unless room is set aside for it


class Claims:
    def __init__(self, site: Site, node: NodeResources, consumer: Consumer) -> None:
        self._site, self._node, self._consumer = site, node, consumer
        self._views: list[QueueView] = []
        self._deliveries: deque[tuple[float, Delivery]] = deque()
        self._unsent: list[Delivery] = []
        self._sent: list[Delivery] = []
        self._claimed: list[Delivery] = []
        self._claiming: dict[Claim, _Claiming] = {}
        self._prefetched_count: Counter[str] = Counter()  # by lane: claimed ahead, or about to be
        self._bundle: dict[str, int] = {}
        self._asked_since: dict[str, float] = {}
        self._returns: list[Claim] = []
        self.runtimes: dict[str, RuntimeEstimator] = defaultdict(RuntimeEstimator)
        self.prefetched: deque[Run] = deque()
        self.known: set[Claim] = set()  # all that this agent has, so that a duplicate message starts no twin
        self.reserving: str | None = None
        self.expecting = False  # room stands free for a queue's backlog, so the view must stay fresh

    @property
    def has_news(self) -> bool:
        return bool(self._returns or self._unsent)

    @property
    def is_empty(self) -> bool:
        return not (self._deliveries or self._claiming or self.prefetched or self._returns)

    @property
    def has_choice(self) -> bool:
        return len(self._views) > 1

    def deliver(self, delivery: Delivery, now: float) -> None:
        self._deliveries.append((now, delivery))
        self._bundle[delivery.queue] = max(len(delivery.claims), 1)
        self._asked_since.pop(delivery.queue, None)

    def startable(self, now: float) -> Iterator[Run]:
        """Jobs that were claimed ahead and now fit, with their room taken."""
        prefetched = self.prefetched
        while prefetched:
            run = prefetched[0]
            fresh = now - run.granted < PREFETCH_SECONDS
            if fresh and not self._node.fits(run.shape):
                return
            prefetched.popleft()
            self._prefetched_count[run.queue] -= 1
            if fresh:
                run.gpus = self._node.take(run.shape)
                yield run
            else:
                self._returns.append(run.claim)

    def feed(self, running: Collection[Run], time_left: float, now: float) -> None:
        """Accepts what is wanted of the deliveries, and asks RabbitMQ for more."""
        starts: dict[str, list[float]] = defaultdict(list)
        for run in running:
            starts[run.queue].append(run.started)
        shapes = [parse_shape(queue) for queue in {*starts, *(claim.queue for claim in self._claiming.values())}]
        wants = plan_claims(self._queues(time_left, now), self._node, shapes)
        ahead = {queue: self.runtimes[queue].ending_soon(starts[queue], now) for queue in wants.ahead}
        if self._deliveries and self._accept(wants, ahead):
            shapes += map(parse_shape, {claim.queue for claim in self._claiming.values()})
            wants = plan_claims(self._queues(time_left, now), self._node, shapes)
        credits = {queue: self._credit(queue, wants, ahead.get(queue, 0), now) for queue in wants.slots}
        for arrived, delivery in self._deliveries:
            if now - arrived > PREFETCH_SECONDS:
                credits[delivery.queue] = 0
        self._ask(credits)
        self._asked_since = {queue: self._asked_since.get(queue, now) for queue, node in wants.slots.items() if node}
        self.reserving = wants.reserving
        promised = any(view.backlog and view.queue in self._asked_since for view in self._views)
        self.expecting = bool(wants.reserving) or (promised and self.has_choice)

    def stop_claiming(self) -> None:
        """Takes nothing more, and gives back all that has not started."""
        self._ask({})
        self.reserving, self.expecting = None, False
        for run in self.prefetched:
            self._prefetched_count[run.queue] -= 1
            self._returns.append(run.claim)
        self.prefetched.clear()

    def spare(self, freed: list[str], time_left: float) -> list[str]:
        """Of the queues whose jobs have just ended, those whose room nothing else is waiting for."""
        if not self.is_empty or self.reserving:
            return []
        shapes = {queue: parse_shape(queue) for queue in freed}
        plain = {queue for queue, shape in shapes.items() if not (shape.staged or shape.whole_nodes)}
        return [queue for queue in freed if queue in plain and time_needed(shapes[queue], self._site) <= time_left]

    def fill(self, report: Report) -> None:
        self._sent, self._unsent = self._unsent, []
        report.claims = [(*claim, state.gpus is not None) for claim, state in self._claiming.items()]
        report.returns, self._returns = self._returns, []
        report.reserving = self.reserving

    def answered(self, report: Report, answer: Answer, now: float, *, may_start: bool) -> list[Run]:
        """Returns the runs that start now, with their room taken."""
        grants = {(grant.id, grant.ticket): grant for grant in answer.grants}
        starting: list[Run] = []
        for job_id, ticket, _ in report.claims:
            queue, gpus = self._claiming.pop(claim := (job_id, ticket))
            grant, shape = grants.get(claim), parse_shape(queue)
            if grant and may_start:
                run = Run(grant, queue, shape, now, gpus or [])
                if gpus is None:
                    self.prefetched.append(run)
                else:
                    starting.append(run)
                continue
            if gpus is None:
                self._prefetched_count[queue] -= 1
            else:
                self._node.give(shape, gpus)
            if grant:
                self._returns.append(claim)
            else:
                self.known.discard(claim)
        self.known.difference_update(report.returns)
        for queue, grant in answer.passed:
            self.known.add(claim := (grant.id, grant.ticket))
            if may_start:
                self.prefetched.append(Run(grant, queue, parse_shape(queue), now, []))
                self._prefetched_count[queue] += 1
            else:
                self._returns.append(claim)
        self._views = answer.queues
        self._claimed += self._sent
        if len(self.runtimes) > 2 * len(self._views) + 100:
            self.runtimes.clear()
            self._bundle.clear()
        return starting

    def acknowledge(self) -> None:
        """After `feed`, so that a queue that is no longer wanted is left before its credit comes back."""
        while self._claimed:
            self._consumer.settle(self._claimed.pop(), taken=True)

    def drop(self, stale: Collection[Claim]) -> None:
        for run in [run for run in self.prefetched if run.claim in stale]:
            self.prefetched.remove(run)
            self._prefetched_count[run.queue] -= 1
            self.known.discard(run.claim)

    def owned(self) -> list[Claim]:
        """All that the ledger should have down to this agent."""
        return [claim for claim in self.known if claim not in self._claiming]

    def _queues(self, time_left: float, now: float) -> Iterator[WorkQueue]:
        offered = Counter[str]()
        for _, delivery in self._deliveries:
            offered[delivery.queue] += len(delivery.claims)
        claiming = Counter(claim.queue for claim in self._claiming.values()) if self.has_choice else Counter()
        for view in self._views:
            shape = parse_shape(view.queue)
            if self._node.could_fit(shape) and time_needed(shape, self._site) <= time_left:
                believed = now - self._asked_since.get(view.queue, now) < _PROMISE_SECONDS
                backlog = max(view.backlog - claiming[view.queue] if believed else 0, offered[view.queue])
                yield WorkQueue(view.queue, shape, backlog, view.may_reserve, view.open)

    def _accept(self, wants: ClaimPlan, ahead: dict[str, int]) -> bool:
        left = deque[tuple[float, Delivery]]()
        rank = {queue: index for index, queue in enumerate(wants.slots)}
        slots = dict(wants.slots)
        for offer in sorted(self._deliveries, key=lambda offer: rank.get(offer[1].queue, len(rank))):
            delivery = offer[1]
            queue, shape = delivery.queue, parse_shape(delivery.queue)
            claims = [claim for claim in dict.fromkeys(delivery.claims) if claim not in self.known]
            starting = min(slots.get(queue, 0), self._node.fits(shape), len(claims))
            if not claims:
                self._consumer.settle(delivery, taken=True)
            elif starting or self._prefetched_count[queue] < ahead.get(queue, 0):
                slots[queue] -= starting
                self._prefetched_count[queue] += len(claims) - starting
                for index, claim in enumerate(claims):
                    self._claiming[claim] = _Claiming(queue, self._node.take(shape) if index < starting else None)
                self.known.update(claims)
                self._unsent.append(delivery)
            else:
                left.append(offer)
        accepted = len(left) < len(self._deliveries)
        self._deliveries = left
        return accepted

    def _credit(self, queue: str, wants: ClaimPlan, ahead: int, now: float) -> int:
        runtime = self.runtimes[queue]
        if queue in wants.ahead and runtime.is_short(now):
            # Steady, whatever is in hand, because each change of credit costs a new subscription.
            jobs = runtime.turnover(self._node.cores // parse_shape(queue).cores)
        else:
            jobs = wants.slots[queue] + max(ahead - self._prefetched_count[queue], 0)
        return math.ceil(jobs / self._bundle.get(queue, 1))

    def _ask(self, credits: dict[str, int]) -> None:
        self._consumer.want(credits)
        for _, delivery in self._deliveries:
            if not credits.get(delivery.queue):
                self._consumer.settle(delivery, taken=False)
        self._deliveries = deque(offer for offer in self._deliveries if credits.get(offer[1].queue))
