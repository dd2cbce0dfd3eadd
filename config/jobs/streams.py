"""The paths of a job's stdin, stdout and stderr."""

import os
import re
from collections.abc import Mapping
from typing import Any

STREAMS = ("stdin", "stdout", "stderr")
STREAM_FIELDS = ("name", "batch", "attempt", "host")
_TOKEN = re.compile(r"\{\{|\}\}|\{(name|batch|attempt|host)\}")


def stream_path(template: str, job_id: str, attempt: int, host: str | None = None) -> str:
    """Returns the path with its placeholders filled in. A doubled brace becomes a single one."""
    batch, _, name = job_id.partition("/")
    values = {"name": name, "batch": batch, "attempt": str(attempt), "host": host or os.uname().nodename}
    return _TOKEN.sub(lambda match: values[match[1]] if match[1] else match[0][0], template)


def appends(spec: Mapping[str, Any]) -> bool:
    """Says whether the job's batch script has it add to its files, and not empty them first."""
    return "append" in spec.get("script", ())


def written_paths(spec: Mapping[str, Any], job_id: str) -> set[str]:
    """Returns the files that a job's stdout and stderr replace, apart from devices such as /dev/null."""
    if appends(spec):
        return set()
    folder = os.path.expanduser(spec.get("cwd", ""))
    paths = {
        os.path.abspath(os.path.join(folder, stream_path(spec[key], job_id, 1))) for key in STREAMS[1:] if key in spec
    }
    return {path for path in paths if not path.startswith(("/dev/", "/proc/")) or path.startswith("/dev/shm/")}
