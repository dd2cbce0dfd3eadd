"""Runs an Executor's calls, one at a time. This file is run as a script, perhaps by another Python than the agent's.

It reads requests from descriptor 3, and answers there with a status and the pickled result or exception.
"""

import base64
import contextlib
import functools
import json
import marshal
import os
import pickle
import resource
import struct
import sys
import traceback
from typing import Any

REQUEST = struct.Struct("<I")
# A reply starts with the status, the result's size, the CPU time, the peak memory and whether a child process ended.
REPLY = struct.Struct("<BQdQ?")
DESCRIPTOR = 3


def _bytes(part: str) -> bytes:
    """A part is base64 text, or the path of a file."""
    if not part.startswith("/"):
        return base64.b64decode(part)
    with open(part, "rb") as file:
        return file.read()


@functools.lru_cache(maxsize=32)
def _function(part: str) -> Any:
    return pickle.loads(_bytes(part))


def _dumps(value: Any) -> bytes:
    if value is None or type(value) in (int, float, str, bytes, bool):
        return pickle.dumps(value)
    import cloudpickle

    return bytes(cloudpickle.dumps(value))


def _call(function: str, arguments: str, version: str) -> tuple[int, bytes]:
    try:
        if version != (here := f"{sys.version_info.major}.{sys.version_info.minor}"):
            raise RuntimeError(f"the call was made with Python {version}, and this site's `python` is {here}")
        args, kwargs = pickle.loads(_bytes(arguments))
        return 0, _dumps(_function(function)(*args, **kwargs))
    except BaseException as error:
        text = "".join(
            traceback.format_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        )
        sys.stderr.write(text)
        try:
            return 1, pickle.dumps((_dumps(error), text))
        except Exception:
            return 1, pickle.dumps((None, text))


class _Meter:
    """Measures what each call uses."""

    def __init__(self) -> None:
        self._cpu_time, self._own_peak, self._child_peak, self._child_faults = 0.0, 0, 0, 0
        self.read()

    def read(self) -> tuple[float, int, bool]:
        """Returns the CPU time and the peak memory since the last reading, and whether a child process has ended."""
        own, children = resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu_time = own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime
        peak = max(own.ru_maxrss, children.ru_maxrss if children.ru_maxrss > self._child_peak else 0)
        reading = cpu_time - self._cpu_time, peak << 10, children.ru_minflt > self._child_faults
        self._cpu_time, self._child_peak, self._child_faults = cpu_time, children.ru_maxrss, children.ru_minflt
        if own.ru_maxrss > self._own_peak + 1024:
            with contextlib.suppress(OSError), open("/proc/self/clear_refs", "w") as file:
                file.write("5")  # This resets the peak, which would otherwise count for all later calls.
            self._own_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return reading


def _serve() -> None:
    version, paths = json.loads(sys.argv[1])
    sys.path[:] = dict.fromkeys([*paths, *sys.path])
    os.set_inheritable(DESCRIPTOR, False)
    os.environ.pop("PILOTQ_RESULT", None)  # A call's result is its value.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    meter = _Meter()
    with open(DESCRIPTOR, "rb") as requests, open(DESCRIPTOR, "wb", closefd=False) as replies:
        while header := requests.read(REQUEST.size):
            job, attempt, function, arguments = marshal.loads(requests.read(*REQUEST.unpack(header)))
            os.environ["PILOTQ_JOB"], os.environ["PILOTQ_ATTEMPT"] = job, attempt
            status, data = _call(function, arguments, version)
            sys.stdout.flush()
            sys.stderr.flush()
            replies.write(REPLY.pack(status, len(data), *meter.read()))
            replies.write(data)
            replies.flush()


if __name__ == "__main__":
    _serve()
