"""What an agent and an interpreter say to each other. A request is its size and a marshalled `Request`."""

import struct
from enum import IntEnum
from typing import Any, NamedTuple

DESCRIPTOR = 3
SIZE = struct.Struct("<I")
# A reply has the status, the result's size, the size of a marshalled `Extras`, the CPU time, the peak memory, whether a
# child process ended, and whether the interpreter can take another call. Then come the extras and the pickled result.
REPLY = struct.Struct("<BQIdQ??")

# The interpreter loads the agent's own copy of pilotq, whatever the folder of that is called. It takes the agent's
# cloudpickle too if it has none.
START = """
import importlib.util, sys
def load(name, folder):
    spec = importlib.util.spec_from_file_location(name, folder + "/__init__.py")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
folder = sys.argv.pop()
importlib.util.find_spec("cloudpickle") or load("cloudpickle", folder)
load("pilotq", sys.argv.pop())
from pilotq.agent.interpreter.main import serve
serve()
"""


class Status(IntEnum):
    """This is also the job's exit code."""

    RETURNED = 0
    RAISED = 1
    INITIALIZER_RAISED = 2
    NOT_LOADED = 3


class Extras(NamedTuple):
    """Most replies have none of this."""

    summary: str = ""  # This is the exception in one line.
    traceback: str = ""
    is_retried: bool = False  # The exception is one of those in `retry_on`.
    # Each entry of the call's record has a token and a text. The text is None if the reply before had that entry.
    record: tuple[tuple[str, str | None], ...] = ()


class Request(NamedTuple):
    """A field that is None is as it was in the request before."""

    variables: dict[str, str]  # These differ from call to call.
    function: str
    arguments: str
    files: dict[str, str]  # This gives the path of each piece of a pickle that is a file.
    # Each call that this one depends on has its value as a piece, or the path of a log and an offset in that.
    parents: dict[str, Any]
    fields: dict[str, Any]  # These are the job's `retry_on`, `reads`, `writes` and `stderr`, if it has them.
    setup: dict[str, Any] | None
    definitions: dict[str, Any] | None = None
    modules: dict[str, Any] | None = None
    first_state: dict[str, Any] | None = None  # This has the state of each module, as the Executor first saw it.
    state: dict[str, Any] | None = None  # This has those that have changed since.
    reached: dict[str, Any] | None = None  # This lists the modules that a durable call's identity covers.
