"""Decodes the jobs that plain AMQP publishers send, and encodes their results. It does no I/O."""

import json
import secrets
from collections.abc import Collection
from typing import Any

import msgpack

from ...config import limits
from ...config.checks import check_label
from ...config.errors import BadInput, unknown
from ...config.jobs.fields import check_fields, completed
from ...ledger.submitting.spool import NewJob
from ...model.records import JobRecord
from ...queues.publisher import Message

_JSON = "application/json"
_MSGPACK = ("application/msgpack", "application/x-msgpack", "application/vnd.msgpack")


def read_job(message: Message, sites: Collection[str]) -> tuple[str, NewJob]:
    """Returns the name of the message's batch, and its job."""
    if message.routing_key != "any" and message.routing_key not in sites:
        raise unknown("routing key", message.routing_key, ["any", *sites])
    kind = (message.content_type or "").partition(";")[0].strip().lower()
    fields = _decode(message.body, kind)
    batch = fields.pop("batch", None) or "amqp"
    if not isinstance(batch, str):
        raise BadInput("batch: expected text")
    check_label("batch", batch)
    if fields.get("name") is None:
        fields["name"] = message.message_id or secrets.token_hex(8)
    spec = completed(check_fields(fields), {})
    if message.routing_key != "any":
        if message.routing_key not in spec.get("sites", [message.routing_key]):
            raise BadInput(f"the routing key is {message.routing_key}, which `sites` does not allow")
        spec["sites"] = [message.routing_key]
    if ("inputs" in spec or "outputs" in spec) and not spec.get("cwd", "").startswith("/"):
        raise BadInput("a published job with inputs or outputs needs an absolute cwd, on the scheduler's host")
    reply = message.reply_to and json.dumps([message.reply_to, kind, message.correlation_id or message.message_id])
    return batch, NewJob(spec, f"job {spec['name']}", reply)


def write_result(job: JobRecord) -> tuple[str, bytes, str, str | None]:
    """Returns the reply's queue, body, content type and correlation id. The body is encoded as the job was."""
    queue, kind, correlation_id = json.loads(job.fields["reply"])
    result = job.to_json()
    # A job's result may hold a whole number that is too large for msgpack, which then becomes text.
    body = (
        json.dumps(result).encode() if kind == _JSON else msgpack.packb(result, unicode_errors="replace", default=str)
    )
    return queue, body, kind, correlation_id


def _decode(body: bytes, kind: str) -> dict[str, Any]:
    if len(body) > limits.MESSAGE_BYTES:
        raise BadInput("a message may have at most 1M; pass large data in files")
    if kind != _JSON and kind not in _MSGPACK:
        raise BadInput(f"content_type is {kind or 'not set'}; set it to {_JSON} or {_MSGPACK[0]}")
    try:
        fields = json.loads(body) if kind == _JSON else msgpack.unpackb(body)
    except (ValueError, TypeError, RecursionError) as error:
        raise BadInput(f"the body is not valid {kind}: {str(error)[:200] or type(error).__name__}") from None
    if not isinstance(fields, dict):
        raise BadInput('the body must be one job, a map like {"command": ["echo", "hello"]}')
    return fields
