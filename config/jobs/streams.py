"""The paths of a job's stdin, stdout and stderr."""

import os
import re
from collections.abc import Mapping
from typing import Any

STREAMS = ("stdin", "stdout", "stderr")
STREAM_FIELDS = ("name", "batch", "attempt")
_TOKEN = re.compile(r"\{\{|\}\}|\{(name|batch|attempt)\}")


def stream_path(template: str, job_id: str, attempt: int) -> str:
    """Returns the path with `{name}`, `{batch}` and `{attempt}` filled in. A doubled brace becomes a single one."""
    batch, _, name = job_id.partition("/")
    values = {"name": name, "batch": batch, "attempt": str(attempt)}
    return _TOKEN.sub(lambda match: values[match[1]] if match[1] else match[0][0], template)


def written_paths(spec: Mapping[str, Any], job_id: str) -> set[str]:
    """Returns the files that a job's stdout and stderr go to, apart from devices such as /dev/null."""
    folder = os.path.expanduser(spec.get("cwd", ""))
    paths = {
        os.path.abspath(os.path.join(folder, stream_path(spec[key], job_id, 1))) for key in STREAMS[1:] if key in spec
    }
    return {path for path in paths if not path.startswith(("/dev/", "/proc/")) or path.startswith("/dev/shm/")}
