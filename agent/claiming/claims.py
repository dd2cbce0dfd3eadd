"""From RabbitMQ's deliveries, through claims, to runs that may start."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ...config.jobs.fit import time_needed
from ...config.site import Site
from ...ledger.sync import Answer, Claim, LaneView, Report
from ...model.shape import parse_shape
from ...queues.consumer import Consumer, Delivery
from ..run import Run
from .node_resources import Room
from .plan import Appetite, Lane, appetite
from .runtime import Pace

HOLD_SECONDS = 1.0
# A backlog that yields no delivery for this long is being staged, or is in other agents' hands.
_PROMISE_SECONDS = 0.3


class _Claiming(NamedTuple):
    lane: str
    gpus: list[str] | None  # None unless room is set aside for it


class Intake:
    def __init__(self, site: Site, room: Room, consumer: Consumer) -> None:
        self._site, self._room, self._consumer = site, room, consumer
        self._views: list[LaneView] = []
        self._offers: deque[tuple[float, Delivery]] = deque()
        self._unsent: list[Delivery] = []
        self._sent: list[Delivery] = []
        self._claimed: list[Delivery] = []
        self._claiming: dict[Claim, _Claiming] = {}
        self._in_hand: Counter[str] = Counter()  # by lane: claimed ahead, or about to be
        self._bundle: dict[str, int] = {}
        self._asked_since: dict[str, float] = {}
        self._returns: list[Claim] = []
        self.paces: dict[str, Pace] = defaultdict(Pace)
        self.held: deque[Run] = deque()
        self.known: set[Claim] = set()  # all that this agent has, so that a duplicate message starts no twin
        self.holding: str | None = None
        self.expecting = False  # room stands free for a lane's backlog, so the view must stay fresh

    @property
    def has_news(self) -> bool:
        return bool(self._returns or self._unsent)

    @property
    def is_empty(self) -> bool:
        return not (self._offers or self._claiming or self.held or self._returns)

    @property
    def has_choice(self) -> bool:
        return len(self._views) > 1

    def deliver(self, delivery: Delivery, now: float) -> None:
        self._offers.append((now, delivery))
        self._bundle[delivery.lane] = max(len(delivery.claims), 1)
        self._asked_since.pop(delivery.lane, None)

    def startable(self, now: float) -> Iterator[Run]:
        """Jobs that were claimed ahead and now fit, with their room taken."""
        held = self.held
        while held:
            run = held[0]
            fresh = now - run.granted < HOLD_SECONDS
            if fresh and not self._room.fits(run.shape):
                return
            held.popleft()
            self._in_hand[run.lane] -= 1
            if fresh:
                run.gpus = self._room.take(run.shape)
                yield run
            else:
                self._returns.append(run.claim)

    def feed(self, running: Collection[Run], time_left: float, now: float) -> None:
        """Accepts what is wanted of the deliveries, and asks RabbitMQ for more."""
        starts: dict[str, list[float]] = defaultdict(list)
        for run in running:
            starts[run.lane].append(run.started)
        shapes = [parse_shape(lane) for lane in {*starts, *(claim.lane for claim in self._claiming.values())}]
        wants = appetite(self._lanes(time_left, now), self._room, shapes)
        ahead = {lane: self.paces[lane].ending_soon(starts[lane], now) for lane in wants.ahead}
        if self._offers and self._accept(wants, ahead):
            shapes += map(parse_shape, {claim.lane for claim in self._claiming.values()})
            wants = appetite(self._lanes(time_left, now), self._room, shapes)
        credits = {lane: self._credit(lane, wants, ahead.get(lane, 0), now) for lane in wants.room_for}
        for arrived, delivery in self._offers:
            if now - arrived > HOLD_SECONDS:
                credits[delivery.lane] = 0
        self._ask(credits)
        self._asked_since = {lane: self._asked_since.get(lane, now) for lane, room in wants.room_for.items() if room}
        self.holding = wants.holding
        promised = any(view.backlog and view.lane in self._asked_since for view in self._views)
        self.expecting = bool(wants.holding) or (promised and self.has_choice)

    def fast(self) -> None:
        """Takes nothing more, and gives back all that has not started."""
        self._ask({})
        self.holding, self.expecting = None, False
        for run in self.held:
            self._in_hand[run.lane] -= 1
            self._returns.append(run.claim)
        self.held.clear()

    def spare(self, freed: list[str], time_left: float) -> list[str]:
        """Of the lanes whose jobs have just ended, those whose room nothing else is waiting for."""
        if not self.is_empty or self.holding:
            return []
        shapes = {lane: parse_shape(lane) for lane in freed}
        plain = {lane for lane, shape in shapes.items() if not (shape.staged or shape.whole_nodes)}
        return [lane for lane in freed if lane in plain and time_needed(shapes[lane], self._site) <= time_left]

    def fill(self, report: Report) -> None:
        self._sent, self._unsent = self._unsent, []
        report.claims = [(*claim, state.gpus is not None) for claim, state in self._claiming.items()]
        report.returns, self._returns = self._returns, []
        report.holding = self.holding

    def answered(self, report: Report, answer: Answer, now: float, *, may_start: bool) -> list[Run]:
        """Returns the runs that start now, with their room taken."""
        grants = {(grant.id, grant.ticket): grant for grant in answer.grants}
        starting: list[Run] = []
        for job_id, ticket, _ in report.claims:
            lane, gpus = self._claiming.pop(claim := (job_id, ticket))
            grant, shape = grants.get(claim), parse_shape(lane)
            if grant and may_start:
                run = Run(grant, lane, shape, now, gpus or [])
                if gpus is None:
                    self.held.append(run)
                else:
                    starting.append(run)
                continue
            if gpus is None:
                self._in_hand[lane] -= 1
            else:
                self._room.give(shape, gpus)
            if grant:
                self._returns.append(claim)
            else:
                self.known.discard(claim)
        self.known.difference_update(report.returns)
        for lane, grant in answer.passed:
            self.known.add(claim := (grant.id, grant.ticket))
            if may_start:
                self.held.append(Run(grant, lane, parse_shape(lane), now, []))
                self._in_hand[lane] += 1
            else:
                self._returns.append(claim)
        self._views = answer.lanes
        self._claimed += self._sent
        if len(self.paces) > 2 * len(self._views) + 100:
            self.paces.clear()
            self._bundle.clear()
        return starting

    def acknowledge(self) -> None:
        """After `feed`, so that a lane that is no longer wanted is left before its credit comes back."""
        while self._claimed:
            self._consumer.settle(self._claimed.pop(), taken=True)

    def drop(self, stale: Collection[Claim]) -> None:
        for run in [run for run in self.held if run.claim in stale]:
            self.held.remove(run)
            self._in_hand[run.lane] -= 1
            self.known.discard(run.claim)

    def owned(self) -> list[Claim]:
        """All that the ledger should have down to this agent."""
        return [claim for claim in self.known if claim not in self._claiming]

    def _lanes(self, time_left: float, now: float) -> Iterator[Lane]:
        offered = Counter[str]()
        for _, delivery in self._offers:
            offered[delivery.lane] += len(delivery.claims)
        claiming = Counter(claim.lane for claim in self._claiming.values()) if self.has_choice else Counter()
        for view in self._views:
            shape = parse_shape(view.lane)
            if self._room.could_fit(shape) and time_needed(shape, self._site) <= time_left:
                believed = now - self._asked_since.get(view.lane, now) < _PROMISE_SECONDS
                backlog = max(view.backlog - claiming[view.lane] if believed else 0, offered[view.lane])
                yield Lane(view.lane, shape, backlog, view.may_hold, view.open)

    def _accept(self, wants: Appetite, ahead: dict[str, int]) -> bool:
        left = deque[tuple[float, Delivery]]()
        rank = {lane: index for index, lane in enumerate(wants.room_for)}
        room_for = dict(wants.room_for)
        for offer in sorted(self._offers, key=lambda offer: rank.get(offer[1].lane, len(rank))):
            delivery = offer[1]
            lane, shape = delivery.lane, parse_shape(delivery.lane)
            claims = [claim for claim in dict.fromkeys(delivery.claims) if claim not in self.known]
            starting = min(room_for.get(lane, 0), self._room.fits(shape), len(claims))
            if not claims:
                self._consumer.settle(delivery, taken=True)
            elif starting or self._in_hand[lane] < ahead.get(lane, 0):
                room_for[lane] -= starting
                self._in_hand[lane] += len(claims) - starting
                for index, claim in enumerate(claims):
                    self._claiming[claim] = _Claiming(lane, self._room.take(shape) if index < starting else None)
                self.known.update(claims)
                self._unsent.append(delivery)
            else:
                left.append(offer)
        accepted = len(left) < len(self._offers)
        self._offers = left
        return accepted

    def _credit(self, lane: str, wants: Appetite, ahead: int, now: float) -> int:
        pace = self.paces[lane]
        if lane in wants.ahead and pace.is_brisk(now):
            # Steady, whatever is in hand, because each change of credit costs a new subscription.
            jobs = pace.turnover(self._room.cores // parse_shape(lane).cores)
        else:
            jobs = wants.room_for[lane] + max(ahead - self._in_hand[lane], 0)
        return math.ceil(jobs / self._bundle.get(lane, 1))

    def _ask(self, credits: dict[str, int]) -> None:
        self._consumer.want(credits)
        for _, delivery in self._offers:
            if not credits.get(delivery.lane):
                self._consumer.settle(delivery, taken=False)
        self._offers = deque(offer for offer in self._offers if credits.get(offer[1].lane))
