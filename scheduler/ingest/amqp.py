"""Takes in the jobs that are published to the exchange, and sends their results back."""

import contextlib
import functools
from collections import deque

from ...config import limits
from ...config.errors import BadInput, Unreachable
from ...config.jobs.placement import ShapeClassifier
from ...config.projects import Project
from ...ledger.leader import Leader
from ...ledger.projects import shared_batch
from ...ledger.reader import Reader
from ...ledger.submitting.admission import Terms, admit
from ...ledger.submitting.comparing import OnChange
from ...ledger.submitting.spool import NewJob, Spool
from ...model.printable import encodable
from ...model.states import UNFINISHED
from ...queues.publisher import IntakeConsumer, Message, Publisher
from ..worker import Worker
from .messages import project_for, read_job, write_result

_REJECTED_BODY_BYTES = 64 * 1024

Destination = tuple[str, int]  # This is a batch, and its project's number.


class AmqpIngest(Worker):
    def __init__(self, leader: Leader) -> None:
        super().__init__("intake")
        self._leader = leader
        self._links: tuple[IntakeConsumer, Publisher] | None = None
        self._messages: deque[Message] = deque()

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
        router = _Router(Reader(self._leader.store))
        runs: list[tuple[Destination, list[Message]]] = []
        for message in messages:
            try:
                destination = router.destination(read_job(message)[0], message.routing_key)
            except BadInput as error:
                _reject(publisher, message, error)
                continue
            # The order of publishing is kept, because a job may run after one of another batch.
            if not runs or runs[-1][0] != destination:
                runs.append((destination, []))
            runs[-1][1].append(message)
        for (batch, number), together in runs:
            self._admit(batch, router.projects.numbered(number), together, publisher)

    def _admit(self, batch: str, project: Project, messages: list[Message], publisher: Publisher) -> None:
        """Admits the messages together. If that fails, it tries each half, to find a bad or repeated one quickly."""
        new_jobs: list[NewJob] = [read_job(message)[1] for message in messages]
        classifier = ShapeClassifier(project.declared_sites().values())
        try:
            with contextlib.closing(Spool(batch, new_jobs, classifier)) as spool:
                admit(self._leader.store, batch, spool, {}, Terms(OnChange.CATCH_UP, project=project))
        except BadInput as error:
            if len(messages) == 1:
                _reject(publisher, messages[0], error)
                return
            self._admit(batch, project, messages[: len(messages) // 2], publisher)
            self._admit(batch, project, messages[len(messages) // 2 :], publisher)

    def _reply(self, publisher: Publisher) -> bool:
        if ids := self._leader.replies_due(500):
            for job in Reader(self._leader.store).jobs(ids):
                if "reply" in job.fields and job.state not in UNFINISHED:
                    publisher.reply(*write_result(job))
            publisher.flush()
            self._leader.replied(ids)
        return bool(ids)


class _Router:
    def __init__(self, reader: Reader) -> None:
        self._reader, self.projects = reader, reader.projects()
        self.destination = functools.cache(self._destination)

    def _destination(self, batch: str | None, routing_key: str) -> Destination:
        stored = self._reader.batch(batch) if batch else None
        project = project_for(routing_key, stored.project if stored else None, self.projects)
        return batch or shared_batch(self._reader.store, project, "amqp"), project.number


def _reject(publisher: Publisher, message: Message, error: BadInput) -> None:
    whole = len(message.body) <= limits.MESSAGE_BYTES
    reason = encodable(str(error))[:2000]
    publisher.reject(message, reason, message.body if whole else message.body[:_REJECTED_BODY_BYTES])
