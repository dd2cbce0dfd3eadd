"""Sets up TLS to Redis with the contact's certificate authority."""

import socket
import ssl
from typing import Any

import redis

from ...config.contact import Contact
from ...config.trust import tls_context


def redis_options(contact: Contact) -> dict[str, Any]:
    if not contact.redis.startswith("rediss://"):
        return {}
    if contact.check_hostname:
        return {"ssl_ca_data": contact.ca, "ssl_check_hostname": True}
    return {"connection_class": _PrivateConnection, "context": tls_context(contact)}


class _PrivateConnection(redis.SSLConnection):
    """A connection that trusts only the contact's certificate authority.

    redis-py also trusts the system's authorities. With no host name check, any public certificate would then pass.
    """

    def __init__(self, context: ssl.SSLContext, **options: Any) -> None:
        super().__init__(**options)
        self._private_context = context
        if self.certfile:
            context.load_cert_chain(self.certfile, self.keyfile, self.certificate_password)

    def _connect(self) -> socket.socket:
        plain = redis.Connection._connect(self)  # type: ignore[no-untyped-call]
        return self._private_context.wrap_socket(plain)
