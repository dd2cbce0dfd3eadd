"""The scheduler's connections to RabbitMQ: one that publishes, and one that takes jobs in."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pika
import pika.exceptions

from ..config.contact import Contact
from ..config.errors import Unreachable
from ..config.trust import check_listener
from .amqp import encode_work, parameters, queue_name, unreachable

_CONFIRM_SECONDS = 30.0
_REJECTED_BYTES = 64 << 20
_INTAKE_PREFETCH = 500


class _Link:
    """One connection with one channel. After any failure it is closed, and the caller opens a new one."""

    def __init__(self, contact: Contact) -> None:
        self._contact = contact
        self._connection: Any = None
        with self._raising_unreachable():
            check_listener(contact.amqp, contact.owner)
            self._connection = pika.Connection(parameters(contact))
            self._channel: Any = self._connection.channel()

    @property
    def is_open(self) -> bool:
        return bool(self._connection.is_open and self._channel.is_open)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.abort(timeout=1)

    def declare_intake(self) -> None:
        name, channel = self._contact.namespace, self._channel
        with self._raising_unreachable():
            channel.exchange_declare(name, "topic", durable=True)
            channel.queue_declare(f"{name}.intake", durable=True)
            channel.queue_declare(f"{name}.rejected", durable=True, arguments={"x-max-length-bytes": _REJECTED_BYTES})
            channel.queue_bind(f"{name}.intake", name, "#")

    @contextlib.contextmanager
    def _raising_unreachable(self) -> Iterator[None]:
        try:
            yield
        except (
            pika.exceptions.AMQPError,
            pika.adapters.utils.connection_workflow.AMQPConnectorException,
            OSError,
        ) as error:
            self.close()
            raise unreachable(self._contact, error) from None


def open_intake(contact: Contact) -> None:
    """Makes sure that publishers find the exchange. Raises `Unreachable` if RabbitMQ refuses."""
    link = _Link(contact)
    link.declare_intake()
    link.close()


class Publisher(_Link):
    """A connection for publishing. It never waits for RabbitMQ's confirms until `flush`, which waits for them all."""

    def __init__(self, contact: Contact) -> None:
        super().__init__(contact)
        self._settled = threading.Condition()
        self._unconfirmed: set[int] = set()
        self._sent = 0
        self._refused = False
        self.blocked: str | None = None  # During a memory or disk alarm, this is the broker's reason.
        with self._raising_unreachable():
            self._connection.add_on_connection_blocked_callback(self._on_alarm)
            self._connection.add_on_connection_unblocked_callback(self._on_alarm)
            self._channel.confirm_delivery(self._on_confirm)

    def declare_queue(self, site: str, queue: str) -> int:
        """Creates the work queue in RabbitMQ if necessary, and returns its number of ready messages."""
        with self._raising_unreachable():
            frame = self._channel.queue_declare(
                self._name(site, queue), durable=True, arguments={"x-queue-type": "classic"}
            )
            return int(frame.method.message_count)

    def delete_queue(self, site: str, queue: str) -> None:
        with self._raising_unreachable():
            self._channel.queue_delete(self._name(site, queue))

    def publish_work(self, site: str, queue: str, claims: list[tuple[str, int]]) -> None:
        self._publish(self._name(site, queue), encode_work(claims))

    def reply(self, queue: str, body: bytes, content_type: str, correlation_id: str | None) -> None:
        self._publish(queue, body, content_type=content_type, correlation_id=correlation_id)

    def reject(self, message: "Message", reason: str, body: bytes) -> None:
        headers = {"reason": reason, "routing_key": message.routing_key}
        kept = {name: getattr(message, name) for name in ("content_type", "message_id", "correlation_id", "reply_to")}
        self._publish(f"{self._contact.namespace}.rejected", body, headers=headers, **kept)

    def flush(self) -> None:
        with self._settled:
            confirmed = self._settled.wait_for(lambda: not self._unconfirmed, _CONFIRM_SECONDS)
        if self._refused or not confirmed:
            self.close()
            raise Unreachable("RabbitMQ did not confirm what was published")

    def _name(self, site: str, queue: str) -> str:
        return queue_name(self._contact.namespace, site, queue)

    def _publish(self, queue: str, body: bytes, **properties: Any) -> None:
        with self._settled:
            self._sent += 1
            self._unconfirmed.add(self._sent)
        with self._raising_unreachable():
            self._channel.basic_publish("", queue, body, pika.BasicProperties(delivery_mode=2, **properties))

    def _on_confirm(self, frame: Any) -> None:
        method = frame.method
        with self._settled:
            self._refused |= isinstance(method, pika.spec.Basic.Nack)
            self._unconfirmed.discard(method.delivery_tag)
            if method.multiple:
                self._unconfirmed = {tag for tag in self._unconfirmed if tag > method.delivery_tag}
            self._settled.notify_all()

    def _on_alarm(self, _connection: Any, frame: Any) -> None:
        self.blocked = getattr(frame.method, "reason", None)


class Message(NamedTuple):
    tag: int
    routing_key: str
    body: bytes
    content_type: str | None
    message_id: str | None
    correlation_id: str | None
    reply_to: str | None


class IntakeConsumer(_Link):
    """Receives everything published to the exchange, whatever its routing key, so that nothing is silently dropped."""

    def __init__(self, contact: Contact, on_message: Callable[[Message], None]) -> None:
        super().__init__(contact)
        self._on_message = on_message
        self.declare_intake()
        name, channel = contact.namespace, self._channel
        with self._raising_unreachable():
            channel.basic_qos(prefetch_count=_INTAKE_PREFETCH)
            channel.add_on_cancel_callback(lambda _frame: self.close())
            channel.basic_consume(f"{name}.intake", self._deliver)

    def acknowledge(self, up_to: Message) -> None:
        with self._raising_unreachable():
            self._channel.basic_ack(up_to.tag, multiple=True)

    def _deliver(self, _channel: Any, method: Any, properties: Any, body: bytes) -> None:
        # pika leaves a property that is not UTF-8 as bytes.
        texts = (properties.content_type, properties.message_id, properties.correlation_id, properties.reply_to)
        kind, message_id, correlation_id, reply_to = (text.hex() if type(text) is bytes else text for text in texts)
        self._on_message(
            Message(method.delivery_tag, str(method.routing_key), body, kind, message_id, correlation_id, reply_to)
        )
