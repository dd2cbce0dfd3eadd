"""Checks what a job wrote to $PILOTQ_RESULT. Nothing here does any I/O."""

import json
import math

from .processes.spawner import RESULT_BYTES

_DEEPEST = 100


def checked_result(written: bytes | str) -> str:
    """Returns the value as compact JSON. Raises ValueError with the end of a sentence about what was written."""
    if isinstance(written, str):
        raise ValueError(f"can't be read: {written}")
    if len(written) > RESULT_BYTES:
        raise ValueError("is larger than 64 KiB; keep large data in files")
    try:
        value = json.loads(written.decode("utf-8-sig"), parse_constant=_finite, parse_float=_finite)
        level = [value]
        for _ in range(_DEEPEST):
            level = [
                item
                for one in level
                if isinstance(one, list | dict)
                for item in (one.values() if isinstance(one, dict) else one)
            ]
        if level:
            raise RecursionError
        return json.dumps(value, separators=(",", ":"))
    except RecursionError:
        raise ValueError(f"is JSON that is nested more than {_DEEPEST} deep") from None
    except ValueError as error:
        raise ValueError(f"is not valid JSON: {error if written.strip() else 'the file is empty'}") from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is no number in JSON; write null, or text")
    return number
