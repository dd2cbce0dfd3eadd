"""Decodes the jobs that plain AMQP publishers send, and encodes their results. It does no I/O."""

import json
import secrets
from typing import Any

import msgpack

from ...config import limits
from ...config.checks import check_label
from ...config.errors import BadInput, unknown
from ...config.jobs.fields import check_fields, completed
from ...config.projects import Project
from ...config.site import HERE
from ...ledger.projects import Projects
from ...ledger.submitting.spool import NewJob
from ...model.records import JobRecord
from ...model.text import declared_name
from ...model.usage_now import UsageNow
from ...queues.publisher import Message

_JSON = "application/json"
_MSGPACK = ("application/msgpack", "application/x-msgpack", "application/vnd.msgpack")


def project_for(routing_key: str, of_batch: int | None, projects: Projects) -> Project:
    """Returns the project of the job's batch. For a new batch it is the one that serves, or that has the site."""
    number = projects.serving if of_batch is None else of_batch
    if number is not None:
        project = projects.numbered(number)
        if routing_key == "any" or (routing_key != HERE and project.site_name(routing_key) in project.sites):
            return project
    sites = {name: site for name, site in projects.sites.items() if name != HERE}
    if routing_key in sites and of_batch is None:
        return projects.numbered(sites[routing_key].project_number)
    if routing_key == "any":
        raise BadInput("several projects use these servers; run `pilotq up` in the one that takes published jobs")
    known = [name for name, site in sites.items() if of_batch in (None, site.project_number)]
    raise unknown("routing key", routing_key, ["any", *known])


def read_job(message: Message) -> tuple[str | None, NewJob]:
    """Returns the name of the message's batch, if it has one, and its job."""
    kind = (message.content_type or "").partition(";")[0].strip().lower()
    fields = _decode(message.body, kind)
    batch = fields.pop("batch", None) or None
    if not isinstance(batch, str | None):
        raise BadInput("batch: expected text")
    if batch:
        check_label("batch", batch)
    if fields.get("name") is None:
        fields["name"] = message.message_id or secrets.token_hex(8)
    spec = completed(check_fields(fields), {})
    if message.routing_key != "any":
        site = declared_name(message.routing_key)
        if site not in spec.get("sites", [site]):
            raise BadInput(f"the routing key is {message.routing_key}, which `sites` does not allow")
        spec["sites"] = [site]
    if ("inputs" in spec or "outputs" in spec) and not spec.get("cwd", "").startswith("/"):
        raise BadInput("a published job with inputs or outputs needs an absolute cwd, on the scheduler's host")
    reply = message.reply_to and json.dumps([message.reply_to, kind, message.correlation_id or message.message_id])
    return batch, NewJob(spec, f"job {spec['name']}", reply)


def write_result(job: JobRecord) -> tuple[str, bytes, str, str | None]:
    """Returns the reply's queue, body, content type and correlation id. The body is encoded as the job was."""
    queue, kind, correlation_id = json.loads(job.fields["reply"])
    result = job.to_json() | UsageNow()._asdict()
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
