"""What publishers and consumers of RabbitMQ share: how to connect, the queues' names, and the work message."""

import zlib
from urllib.parse import urlsplit

import msgpack
import pika

from ..config.contact import Contact, address_of
from ..config.errors import BadInput, Unreachable
from ..config.trust import tls_context
from ..model.version import FILE_FORMAT

_CONNECT_SECONDS = 10.0
_NAME_ROOM = 40


def parameters(contact: Contact) -> pika.URLParameters:
    secure = contact.amqp.startswith("amqps://") and (contact.ca or "ssl_options" not in contact.amqp)
    try:
        # For amqps pika would load the system's authorities, which takes a fifth of an agent's start-up time.
        result = pika.URLParameters(contact.amqp.replace("amqps", "amqp", 1) if secure else contact.amqp)
    except (ValueError, TypeError, SyntaxError):
        # The library's own message may quote the password.
        raise BadInput("the amqp URL is malformed; write amqp://USER:PASSWORD@HOST:PORT, with / # ? in %XX") from None
    result.socket_timeout = result.stack_timeout = _CONNECT_SECONDS
    result.blocked_connection_timeout = 30
    result.heartbeat = result.heartbeat or 30
    if secure:
        result.port = urlsplit(contact.amqp).port or result.DEFAULT_SSL_PORT
        result.ssl_options = pika.SSLOptions(tls_context(contact), result.host)
    return result


def unreachable(contact: Contact, error: BaseException) -> Unreachable:
    cause = str(error) or repr(error)
    return Unreachable(f"RabbitMQ at {address_of(contact.amqp)} is out of reach: {cause}")


def queue_name(namespace: str, site: str, queue: str) -> str:
    """Returns a readable name within AMQP's 255 bytes. No namespace or site has a colon, so names never collide."""
    checksum = f"{zlib.crc32(queue.encode()):08x}"
    return f"{namespace}:{site}:{queue[:_NAME_ROOM].replace(' ', ',')}:{checksum}"


def encode_work(claims: list[tuple[str, int]]) -> bytes:
    """Encodes a work message, which holds the ids and tickets of one job, or of several very short ones."""
    body: bytes = msgpack.packb([FILE_FORMAT, claims])
    return body


def decode_work(body: bytes) -> list[tuple[str, int]]:
    """Returns a message's job ids and tickets, or none if it is malformed. The scheduler republishes lost messages."""
    try:
        _, claims = msgpack.unpackb(body)
        return [(job_id, ticket) for job_id, ticket in claims if type(job_id) is str and type(ticket) is int]
    except (ValueError, TypeError):
        return []
