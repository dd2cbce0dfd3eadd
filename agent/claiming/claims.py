"""Takes jobs from RabbitMQ's deliveries, through claims in the ledger, to runs that may start.

Events come in and actions go out, and nothing here does any I/O. Times are on the monotonic clock.
"""

import functools
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from ...config.jobs.fit import time_needed
from ...config.jobs.safe_time import longest_time, time_to_start
from ...config.site import Site
from ...ledger.sync import Claim, Grant, QueueView, Report
from ...model.shape import Shape, parse_shape
from ...model.stage import Runs
from ...queues.consumer import Delivery
from ..run import NO_DEVICES, Devices, Run
from .events import Action, Answered, Delivered, Event, RunEnded, Settle, Start, StopClaiming, Subscribe, Tick
from .node_resources import NodeResources
from .places import Places
from .plan import ClaimPlan, WorkQueue, child_stays, plan_claims, preference
from .runtime import RuntimeEstimator

PREFETCH_SECONDS = 1.0
# A backlog that yields no delivery for this long is being staged, or is in other agents' hands.
_DELIVERY_SECONDS = 0.3


class _Claiming(NamedTuple):
    queue: str
    devices: Devices | None  # This is None for a job that is prefetched, and so has no resources yet.


class Claims:
    def __init__(self, site: Site, node: NodeResources) -> None:
        self._site, self._node = site, node
        self._time_for_unknown = functools.lru_cache(maxsize=256)(
            functools.partial(time_to_start, runs=Runs(), site=site, longest=longest_time(site, 0.0))
        )
        self._views: list[QueueView] = []
        self._runtimes: dict[str, RuntimeEstimator] = defaultdict(RuntimeEstimator)
        self._jobs_per_message: dict[str, int] = {}
        self._asked_since: dict[str, float] = {}
        # A message passes through these in order. It is acknowledged only when the ledger has its claims.
        self._deliveries: deque[tuple[float, Delivery]] = deque()
        self._to_claim: list[Delivery] = []
        self._being_claimed: list[Delivery] = []
        self._to_acknowledge: list[Delivery] = []
        self._claiming: dict[Claim, _Claiming] = {}
        self._prefetched_count: Counter[str] = Counter()  # This includes the jobs that are still being claimed.
        self._returns: list[Claim] = []
        self._freed: list[Run] = []
        self._known: set[Claim] = set()  # A duplicate message must not start a job that this agent has.
        self._reserving: str | None = None
        self._places, self._now, self._is_claiming = Places(), 0.0, True
        self._prefetched: deque[Run] = deque()
        self.expecting = False  # Resources stand free for a queue's backlog, so the view of it must stay fresh.

    @property
    def has_news(self) -> bool:
        return bool(self._returns or self._to_claim) or (self._is_claiming and self._places.has_news(self._now))

    @property
    def has_prefetched(self) -> bool:
        return bool(self._prefetched) or self._places.has_successors

    @property
    def is_empty(self) -> bool:
        return not (self._deliveries or self._claiming or self.has_prefetched or self._returns)

    def handle(self, event: Event, now: float) -> list[Action]:
        self._now = now
        match event:
            case RunEnded(run, may_start):
                self._node.give(run.shape, run.devices)
                if run.grant.is_limited:
                    self._places.ended(run)
                if run.status == 0:
                    self._runtimes[run.queue].record(run.started, run.ended)
                    if self._site.traits.one_machine or child_stays(run.ended - run.started):
                        self._freed.append(run)
                return list(self._start_prefetched(now)) if may_start else []
            case Delivered(delivery):
                self._deliveries.append((now, delivery))
                self._jobs_per_message[delivery.queue] = max(len(delivery.claims), 1)
                self._asked_since.pop(delivery.queue, None)
                return []
            case Answered():
                return list(self._answered(event, now))
            case Tick():
                self._is_claiming = True
                self._returns += self._places.to_return(now - PREFETCH_SECONDS)
                starts = list(self._start_prefetched(now))
                event = event._replace(running=[*event.running, *(start.run for start in starts)])
                # Acknowledging comes last, so that a queue that is no longer wanted is left before it sends more.
                return [*starts, *self._take_deliveries(event, now), *self._acknowledgements()]
            case StopClaiming():
                self._reserving, self.expecting, self._is_claiming = None, False, False
                self._returns += self._places.to_return(math.inf)
                while self._prefetched:
                    self._returns.append(self._pop_prefetched().claim)
                return [*self._subscribe({}), *self._acknowledgements()]

    def fill(self, report: Report, time_left: float, *, reconcile: bool) -> None:
        """Adds the claims to the next report, which already has its results."""
        report.freed = [run.queue for run in self._freed if self._child_may_follow(run.shape, time_left)]
        report.claims = [(*claim, state.devices is not None) for claim, state in self._claiming.items()]
        report.returns, report.reserving, report.time_left = self._returns, self._reserving, time_left
        self._being_claimed, self._to_claim, self._returns, self._freed = self._to_claim, [], [], []
        self._places.fill(report, lambda run: self._successor_may_follow(run, time_left), self._now)
        if reconcile:
            report.jobs = list(self._known - self._claiming.keys() - _settled_by(report))

    def _child_may_follow(self, shape: Shape, time_left: float) -> bool:
        """A child may be of another stage, so nothing is known of how long it runs."""
        return self.is_empty and self._is_plain(shape) and self._time_for_unknown(shape) <= time_left

    def _successor_may_follow(self, run: Run, time_left: float) -> bool:
        stated = next((view.time for view in self._views if view.queue == run.queue), None)
        has_time = (stated or time_needed(run.shape, self._site)) <= time_left
        return has_time and self._is_claiming and not run.grant.shape and self._is_plain(run.shape)

    def _is_plain(self, shape: Shape) -> bool:
        return not (shape.staged or shape.whole_nodes or self._reserving)

    def _start(self, run: Run, *, prefetched: bool) -> Start:
        if run.grant.is_limited:
            self._places.started(run)
        return Start(run, prefetched)

    def _start_prefetched(self, now: float) -> Iterator[Start]:
        for run in self._places.to_start(self._node.has_room_for, now - PREFETCH_SECONDS):
            run.devices, run.started = self._node.take(run.shape), now
            yield self._start(run, prefetched=True)
        while self._prefetched:
            if now - self._prefetched[0].granted >= PREFETCH_SECONDS:
                self._returns.append(self._pop_prefetched().claim)
            elif self._node.has_room_for(self._prefetched[0].shape):
                run = self._pop_prefetched()
                run.devices, run.started = self._node.take(run.shape), now
                yield self._start(run, prefetched=True)
            else:
                return

    def _pop_prefetched(self) -> Run:
        run = self._prefetched.popleft()
        self._prefetched_count[run.queue] -= 1
        return run

    def _answered(self, event: Answered, now: float) -> Iterator[Start]:
        report, answer, may_start = event
        self._known -= _settled_by(report)
        grants: dict[Claim, Grant] = {(grant.id, grant.ticket): grant for grant in answer.grants}
        asked = [claim[:2] for claim in report.claims]
        for queue, child in answer.children:
            asked.append(claim := (child.id, child.ticket))
            grants[claim] = child
            self._begin_claim(claim, queue, None)
        for claim in asked:
            queue, devices = self._claiming.pop(claim)
            grant, shape = grants.get(claim), parse_shape(queue)
            if grant and may_start and devices is None:
                self._prefetched.append(_waiting_run(grant, queue, now))
            elif grant and may_start:
                own = _own_shape(grant, shape)
                self._node.give_memory(shape.resources.memory - own.resources.memory)
                yield self._start(Run(grant, queue, own, now, devices or NO_DEVICES), prefetched=False)
            else:
                self._abandon_claim(claim, queue, devices, granted=bool(grant))
        successors = self._places.answered(report, answer, functools.partial(_waiting_run, now=now))
        self._known.update(run.claim for run in successors)
        self._returns += self._places.to_return(-math.inf if may_start else math.inf, set(answer.revoked))
        if revoked := set(answer.revoked):
            # Those that have started stay known until their results say that their processes are gone.
            self._returns += (run.claim for run in self._prefetched if run.claim in revoked)
            self._prefetched_count.subtract(run.queue for run in self._prefetched if run.claim in revoked)
            self._prefetched = deque(run for run in self._prefetched if run.claim not in revoked)
        self._views = answer.queues
        self._to_acknowledge += self._being_claimed
        self._being_claimed = []
        if len(self._runtimes) > 2 * len(self._views) + 100:
            self._runtimes.clear()
            self._jobs_per_message.clear()

    def _begin_claim(self, claim: Claim, queue: str, devices: Devices | None) -> None:
        self._claiming[claim] = _Claiming(queue, devices)
        self._prefetched_count[queue] += devices is None
        self._known.add(claim)

    def _abandon_claim(self, claim: Claim, queue: str, devices: Devices | None, *, granted: bool) -> None:
        if devices is None:
            self._prefetched_count[queue] -= 1
        else:
            self._node.give(parse_shape(queue), devices)
        if granted:
            self._returns.append(claim)
        else:
            self._known.discard(claim)

    def _take_deliveries(self, tick: Tick, now: float) -> Iterator[Action]:
        """Claims what is wanted of the deliveries, and asks RabbitMQ for more."""
        has_choice = len(self._views) > 1
        # With several queues, resources that have just come free wait for a fresh view of which has first call on them.
        if has_choice and tick.results_pending and not self._prefetched:
            return
        starts: dict[str, list[float]] = defaultdict(list)
        for run in tick.running:
            starts[run.queue].append(run.started)
        plan = self._plan({*starts}, tick.time_left, now)
        ahead = {queue: self._runtimes[queue].ending_soon(starts.get(queue, ()), now) for queue in plan.ahead}
        waiting = len(self._deliveries)
        yield from self._accept(plan, ahead)
        if len(self._deliveries) < waiting:
            plan = self._plan({*starts}, tick.time_left, now)
        credits = {queue: self._credit(queue, plan, ahead.get(queue, 0), now) for queue in plan.slots}
        credits |= {delivery.queue: 0 for arrived, delivery in self._deliveries if now - arrived > PREFETCH_SECONDS}
        yield from self._subscribe(credits, self._priority(now))
        self._asked_since = {queue: self._asked_since.get(queue, now) for queue, slots in plan.slots.items() if slots}
        self._reserving = plan.reserving
        is_due = any(view.backlog and view.queue in self._asked_since for view in self._views)
        self.expecting = bool(plan.reserving) or (is_due and has_choice)

    def _plan(self, running: set[str], time_left: float, now: float) -> ClaimPlan:
        delivered, claiming = Counter[str](), Counter(claim.queue for claim in self._claiming.values())
        for _, delivery in self._deliveries:
            delivered[delivery.queue] += len(delivery.claims)
        queues = []
        for view in self._views:
            shape = parse_shape(view.queue)
            if self._node.could_fit(shape) and (view.time or time_needed(shape, self._site)) <= time_left:
                believed = now - self._asked_since.get(view.queue, now) < _DELIVERY_SECONDS
                backlog = max(view.backlog - claiming[view.queue] if believed else 0, delivered[view.queue])
                queues.append(WorkQueue(view.queue, shape, backlog, view.may_reserve, view.open))
        return plan_claims(queues, self._node, [parse_shape(queue) for queue in running | claiming.keys()])

    def _accept(self, plan: ClaimPlan, ahead: dict[str, int]) -> Iterator[Settle]:
        rank, slots = {queue: index for index, queue in enumerate(plan.slots)}, dict(plan.slots)
        deliveries = sorted(self._deliveries, key=lambda entry: rank.get(entry[1].queue, len(rank)))
        oldest = {view.queue: view.oldest_ticket for view in self._views}
        self._deliveries = deque()
        for arrived, delivery in deliveries:
            queue, shape = delivery.queue, parse_shape(delivery.queue)
            free = slots.get(queue, 0) and min(slots[queue], self._node.fits(shape))
            # A recall leaves many dead messages, and cores would idle while the ledger refused a few in each call.
            is_dead = all(ticket < oldest.get(queue, 0) for _, ticket in delivery.claims)
            if is_dead or self._known.issuperset(delivery.claims):
                yield Settle(delivery, taken=True)
            elif free or self._prefetched_count[queue] < ahead.get(queue, 0):
                claims = [claim for claim in dict.fromkeys(delivery.claims) if claim not in self._known]
                starting = min(free, len(claims))
                slots[queue] -= starting
                for index, claim in enumerate(claims):
                    self._begin_claim(claim, queue, self._node.take(shape) if index < starting else None)
                self._to_claim.append(delivery)
            else:
                self._deliveries.append((arrived, delivery))

    def _credit(self, queue: str, plan: ClaimPlan, ahead: int, now: float) -> int:
        if queue in plan.ahead and self._is_brisk(queue, now):
            # This stays the same whatever is prefetched, because each change of credit costs a new subscription.
            turnover = self._runtimes[queue].turnover(self._node.offered.cores // parse_shape(queue).cores)
            jobs = max(turnover, plan.slots[queue])
        else:
            jobs = plan.slots[queue] + max(ahead - self._prefetched_count[queue], 0)
        return math.ceil(jobs / self._jobs_per_message.get(queue, 1))

    def _is_brisk(self, queue: str, now: float) -> bool:
        """Says whether the agent needs new jobs all the time, because they are short or because it runs very many."""
        runtime, is_bundled = self._runtimes[queue], self._jobs_per_message.get(queue, 1) > 1
        return runtime.is_short(now) or (is_bundled and runtime.has_just_ended(now))

    def _priority(self, now: float) -> int:
        """The cores that a brisk queue's jobs leave free change too often to be worth telling."""
        if self._site.traits.one_machine:
            return 0
        is_brisk = any(self._is_brisk(queue, now) for queue in self._runtimes)
        return preference((self._node.offered if is_brisk else self._node.free).cores)

    def _subscribe(self, credits: dict[str, int], priority: int = 0) -> Iterator[Action]:
        yield Subscribe(credits, priority)
        yield from (Settle(delivery, False) for _, delivery in self._deliveries if not credits.get(delivery.queue))
        self._deliveries = deque(entry for entry in self._deliveries if credits.get(entry[1].queue))

    def _acknowledgements(self) -> Iterator[Settle]:
        while self._to_acknowledge:
            yield Settle(self._to_acknowledge.pop(), taken=True)


def _waiting_run(grant: Grant, queue: str, now: float) -> Run:
    return Run(grant, queue, _own_shape(grant, parse_shape(queue)), now)


def _own_shape(grant: Grant, of_queue: Shape) -> Shape:
    """A queue's shape is rounded up, and may be that of larger jobs. A job keeps only the memory that it asked for."""
    shape = parse_shape(grant.shape) if grant.shape else of_queue
    if (memory := grant.spec.get("memory", math.inf)) < shape.resources.memory:
        return shape._replace(resources=shape.resources._replace(memory=memory))
    return shape


def _settled_by(report: Report) -> set[Claim]:
    return {*report.returns, *((result["id"], result["ticket"]) for result in report.results)}
