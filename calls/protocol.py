"""What an agent and an interpreter say to each other. A request is its size and a marshalled `Request`."""

import struct
from enum import IntEnum
from typing import Any, NamedTuple

DESCRIPTOR = 3
SIZE = struct.Struct("<I")
# A reply has the status, the result's size, the CPU time, the peak memory, whether a child process ended, whether the
# interpreter can take another call, and the exception in one line. The pickled result or exception follows.
REPLY = struct.Struct("<BQdQ??200p")

# The interpreter loads the agent's own copy of pilotq, whatever the folder of that is called.
START = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location("pilotq", sys.argv.pop())
sys.modules["pilotq"] = module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
from pilotq.agent.interpreter.main import serve
serve()
"""


class Status(IntEnum):
    """This is also the job's exit code."""

    RETURNED = 0
    RAISED = 1
    INITIALIZER_RAISED = 2


class Request(NamedTuple):
    """A field that is None is as it was in the request before."""

    variables: dict[str, str]  # These differ from call to call.
    function: str
    arguments: str
    files: dict[str, str]  # This gives the path of each piece of a pickle that is a file.
    # Each call that this one depends on has its value as a piece, or the path of a log and an offset in that.
    parents: dict[str, Any]
    definitions: dict[str, Any] | None
    modules: dict[str, Any] | None
    setup: dict[str, Any] | None
