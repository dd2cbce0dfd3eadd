"""An agent's connection to RabbitMQ. It shares the agent's one event loop, and reconnects by itself."""

import functools
import logging
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pika
from pika.adapters.select_connection import IOLoop as Loop

from ..config.contact import Contact
from ..config.trust import check_listener
from .amqp import decode_work, parameters, queue_name, unreachable

__all__ = ["Consumer", "Delivery", "Loop"]

log = logging.getLogger(__name__)

_MOST_PREFETCH = 256


class Delivery(NamedTuple):
    queue: str
    claims: list[tuple[str, int]]
    channel: Any
    tag: int


@dataclass
class _Subscription:
    tag: str
    prefetch: int
    priority: int


class Consumer:
    def __init__(
        self,
        loop: Loop,
        contact: Callable[[], Contact],
        site: str,
        on_delivery: Callable[[Delivery], None],
        on_change: Callable[[], None],
    ) -> None:
        self._loop, self._contact, self._site = loop, contact, site
        self._on_delivery, self._on_change = on_delivery, on_change
        self._connection: Any = None
        self._channel: Any = None
        self._subscriptions: dict[str, _Subscription] = {}
        self._prefetch = self._failures = 0
        self._closed = False
        self.trouble: str | None = "not yet connected to RabbitMQ"
        self._connect()

    def want(self, credits: Mapping[str, int], priority: int = 0) -> None:
        """Subscribes to each queue with a prefetch of about its credit, and unsubscribes from the others."""
        if self._channel is None or not self._channel.is_open:
            return
        for queue, subscription in list(self._subscriptions.items()):
            # A live consumer can't be changed, so one whose prefetch is far off is replaced.
            is_near = (
                subscription.prefetch / 8 <= min(credits.get(queue, 0), _MOST_PREFETCH) <= 2 * subscription.prefetch
            )
            if not is_near or subscription.priority != priority:
                # With a callback pika waits for the broker to confirm, and passes on what arrives until then.
                self._channel.basic_cancel(self._subscriptions.pop(queue).tag, lambda _frame: None)
        for queue, credit in credits.items():
            if credit and queue not in self._subscriptions:
                self._subscribe(queue, min(credit, _MOST_PREFETCH), priority)

    def settle(self, delivery: Delivery, *, taken: bool) -> None:
        """Acknowledges or rejects a message. If its channel has closed, the broker has already put it back."""
        if delivery.channel.is_open:
            (delivery.channel.basic_ack if taken else delivery.channel.basic_reject)(delivery.tag)

    def close(self) -> None:
        self._closed = True
        if self._connection is not None and self._connection.is_open:
            self._connection.close()

    def _subscribe(self, queue: str, prefetch: int, priority: int) -> None:
        if prefetch != self._prefetch:
            self._channel.basic_qos(prefetch_count=prefetch)
            self._prefetch = prefetch
        name = queue_name(self._namespace, self._site, queue)
        tag = self._channel.basic_consume(
            name, functools.partial(self._deliver, queue), arguments={"x-priority": priority}
        )
        self._subscriptions[queue] = _Subscription(tag, prefetch, priority)

    def _deliver(self, queue: str, channel: Any, method: Any, _properties: Any, body: bytes) -> None:
        delivery = Delivery(queue, decode_work(body), channel, method.delivery_tag)
        if queue in self._subscriptions:
            self._on_delivery(delivery)
        else:  # The earlier messages were put back when the queue was left, and this one must not pass them.
            self.settle(delivery, taken=False)

    def _connect(self) -> None:
        if self._closed:
            return
        contact = self._contact()
        self._namespace = contact.namespace
        lost = functools.partial(self._lost, contact)
        try:
            check_listener(contact.amqp, contact.owner)
        except ConnectionError as error:
            lost(None, error)
            return
        self._connection = pika.SelectConnection(parameters(contact), self._open_channel, lost, lost, self._loop)

    def _open_channel(self, connection: Any) -> None:
        if connection.is_open:
            connection.channel(on_open_callback=self._opened)

    def _opened(self, channel: Any) -> None:
        channel.add_on_close_callback(self._channel_closed)
        channel.add_on_cancel_callback(self._queue_deleted)
        self._channel, self._subscriptions = channel, {}
        self._prefetch = self._failures = 0
        self.trouble = None
        self._on_change()

    def _queue_deleted(self, frame: Any) -> None:
        gone = frame.method.consumer_tag
        self._subscriptions = {queue: kept for queue, kept in self._subscriptions.items() if kept.tag != gone}
        self._on_change()

    def _channel_closed(self, channel: Any, _reason: BaseException) -> None:
        """Reopens the channel after a pause. Usually a queue was missing, and the scheduler will soon declare it."""
        self._channel = None
        self._loop.call_later(0.5, functools.partial(self._open_channel, channel.connection))

    def _lost(self, contact: Contact, _connection: Any, error: BaseException) -> None:
        if self._closed:
            return
        self._channel, self.trouble = None, str(unreachable(contact, error))
        if not self._failures:
            log.warning("%s", self.trouble)
        self._failures += 1
        # The jitter keeps thousands of agents from reconnecting at the same moment.
        self._loop.call_later(min(self._failures * 0.25, 3) * random.uniform(0.5, 1.5), self._connect)
