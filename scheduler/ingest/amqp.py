"""Takes in the jobs that are published to the exchange, and sends their results back."""

import contextlib
from collections import deque
from collections.abc import Mapping

from ...config import limits
from ...config.errors import BadInput, Unreachable
from ...config.jobs.placement import ShapeClassifier
from ...config.site import HERE, Site
from ...ledger.leader import Leader
from ...ledger.reader import Reader
from ...ledger.submitting.admission import admit
from ...ledger.submitting.spool import NewJob, Spool
from ...model.printable import encodable
from ...model.states import UNFINISHED
from ...queues.publisher import IntakeConsumer, Message, Publisher
from ..worker import Worker
from .messages import read_job, write_result

_REJECTED_BODY_BYTES = 64 * 1024


class AmqpIngest(Worker):
    def __init__(self, leader: Leader) -> None:
        super().__init__("intake")
        self._leader = leader
        self._links: tuple[IntakeConsumer, Publisher] | None = None
        self._messages: deque[Message] = deque()
        self.sites: Mapping[str, Site] = {}

    def step(self) -> float:
        try:
            consumer, publisher = self._connected()
            if messages := [self._messages.popleft() for _ in range(len(self._messages))]:
                self._take(messages, publisher)
                publisher.flush()
                consumer.acknowledge(messages[-1])
            return 0 if self._reply(publisher) else 1
        except BaseException:
            self.finish()  # RabbitMQ redelivers every message that was not acknowledged.
            raise

    def finish(self) -> None:
        for link in self._links or ():
            with contextlib.suppress(Unreachable):
                link.close()
        self._links = None

    def _connected(self) -> tuple[IntakeConsumer, Publisher]:
        if not (self._links and all(link.is_open for link in self._links)):
            self.finish()
            messages = self._messages = deque()

            def receive(message: Message) -> None:
                messages.append(message._replace(body=message.body[: limits.MESSAGE_BYTES + 1]))
                self.wake()

            contact = self._leader.store.contact
            publisher = Publisher(contact)
            try:
                self._links = IntakeConsumer(contact, receive), publisher
            except Unreachable:
                publisher.close()
                raise
        return self._links

    def _take(self, messages: list[Message], publisher: Publisher) -> None:
        names = self.sites.keys() - {HERE}
        runs: list[tuple[str, list[Message]]] = []
        for message in messages:
            try:
                batch, _ = read_job(message, names)
            except BadInput as error:
                _reject(publisher, message, error)
                continue
            # The order of publishing is kept, because a job may run after one of another batch.
            if not runs or runs[-1][0] != batch:
                runs.append((batch, []))
            runs[-1][1].append(message)
        for batch, together in runs:
            self._admit(batch, together, publisher)

    def _admit(self, batch: str, messages: list[Message], publisher: Publisher) -> None:
        """Admits the messages together. If that fails, it tries each half, to find a bad or repeated one quickly."""
        new_jobs: list[NewJob] = [read_job(message, self.sites)[1] for message in messages]
        try:
            with contextlib.closing(Spool(batch, new_jobs, ShapeClassifier(self.sites.values()))) as spool:
                admit(self._leader.store, batch, spool, {}, catch_up=True)
        except BadInput as error:
            if len(messages) == 1:
                _reject(publisher, messages[0], error)
                return
            self._admit(batch, messages[: len(messages) // 2], publisher)
            self._admit(batch, messages[len(messages) // 2 :], publisher)

    def _reply(self, publisher: Publisher) -> bool:
        if ids := self._leader.replies_due(500):
            for job in Reader(self._leader.store).jobs(ids):
                if "reply" in job.fields and job.state not in UNFINISHED:
                    publisher.reply(*write_result(job))
            publisher.flush()
            self._leader.replied(ids)
        return bool(ids)


def _reject(publisher: Publisher, message: Message, error: BadInput) -> None:
    whole = len(message.body) <= limits.MESSAGE_BYTES
    reason = encodable(str(error))[:2000]
    publisher.reject(message, reason, message.body if whole else message.body[:_REJECTED_BODY_BYTES])
