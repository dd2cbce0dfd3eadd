"""The paths of a job's stdin, stdout and stderr."""

import re

STREAMS = ("stdin", "stdout", "stderr")
STREAM_FIELDS = ("name", "batch", "attempt")
_TOKEN = re.compile(r"\{\{|\}\}|\{(name|batch|attempt)\}")


def stream_path(template: str, job_id: str, attempt: int) -> str:
    """Returns the path with `{name}`, `{batch}` and `{attempt}` filled in. A doubled brace becomes a single one."""
    batch, _, name = job_id.partition("/")
    values = {"name": name, "batch": batch, "attempt": str(attempt)}
    return _TOKEN.sub(lambda match: values[match[1]] if match[1] else match[0][0], template)
