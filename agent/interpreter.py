"""A warm Python that runs an Executor's calls, one at a time. It is run as a script, perhaps by another Python.

It reads requests from descriptor 3, and answers there with a status and the pickled result or exception.
"""

import base64
import functools
import json
import marshal
import os
import pickle
import struct
import sys
import traceback
from typing import Any

REQUEST = struct.Struct("<I")
REPLY = struct.Struct("<BQ")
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


def _serve() -> None:
    version, paths = json.loads(sys.argv[1])
    sys.path[:] = dict.fromkeys([*paths, *sys.path])
    os.set_inheritable(DESCRIPTOR, False)
    with open(DESCRIPTOR, "rb") as requests, open(DESCRIPTOR, "wb", closefd=False) as replies:
        while header := requests.read(REQUEST.size):
            job, attempt, function, arguments = marshal.loads(requests.read(*REQUEST.unpack(header)))
            os.environ["PILOTQ_JOB"], os.environ["PILOTQ_ATTEMPT"] = job, attempt
            status, data = _call(function, arguments, version)
            sys.stdout.flush()
            sys.stderr.flush()
            replies.write(REPLY.pack(status, len(data)))
            replies.write(data)
            replies.flush()


if __name__ == "__main__":
    _serve()
