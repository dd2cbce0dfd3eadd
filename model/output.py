"""The format of an agent's output log, which docs/reference/formats.md describes."""

import struct
from enum import IntEnum

from .version import FILE_FORMAT

MAGIC = b"pilotq-log %d\n" % FILE_FORMAT
# A header holds the stream, the lengths of the job id and the data, the ticket, and the offset of the run's
# previous record.
HEADER = struct.Struct("<BHIQq")


# A Python call's `value` is this word when the result is too large for the ledger.
IN_LOG = "log"


class Stream(IntEnum):
    STDOUT = 1
    STDERR = 2
    VALUE = 3


# In a Python call's records, this empty one comes before the traceback that pilotq adds to its stderr.
END_OF_OUTPUT = (int(Stream.STDERR), b"")
