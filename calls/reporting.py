"""Lets a job say how far it has got."""

import json
import math
import os
import threading
from typing import Any

_MOST_BYTES = 64 * 1024


def report(**values: Any) -> None:
    """Shows these values as the job's progress, in place of the earlier ones. Outside a job it does nothing.

    The values may be anything that JSON can hold, and NumPy's and PyTorch's numbers. NaN and infinity become None.
    """
    text = json.dumps(_plain(values))
    if len(text) > _MOST_BYTES:
        raise ValueError("a report may have at most 64 KiB; keep large data in files")
    if path := os.environ.get("PILOTQ_RESULT"):
        draft = f"{path}.{os.getpid()}.{threading.get_ident()}"
        with open(draft, "w") as file:
            file.write(text)
        os.replace(draft, path)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
