"""Erases jobs' output in an agent's log, which may still be growing. A site runs this file as a script too."""

import ctypes
import mmap
import os
import struct

_PUNCH_HOLE = 0x01 | 0x02  # These are FALLOC_FL_KEEP_SIZE and FALLOC_FL_PUNCH_HOLE.


def erase(path: str, start: int, header_format: str, last_tickets: dict[str, int]) -> None:
    """The keys of `last_tickets` are batches' names and jobs' ids. Headers stay, so no offset changes."""
    header, fallocate = struct.Struct(header_format), ctypes.CDLL(None).fallocate64
    fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]
    wanted = {owner.encode(): ticket for owner, ticket in last_tickets.items()}
    if not os.path.exists(path) or os.path.getsize(path) <= start:
        return
    with open(path, "rb+") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as log:
        while start + header.size <= len(log):
            _, name_size, size, ticket, _ = header.unpack_from(log, start)
            data = start + header.size + name_size
            job, start = log[data - name_size : data], data + size
            is_forgotten = ticket <= max(wanted.get(job, 0), wanted.get(job.partition(b"/")[0], 0))
            # Some file systems can't free a part of a file.
            if is_forgotten and size and start <= len(log) and fallocate(file.fileno(), _PUNCH_HOLE, data, size):
                os.pwrite(file.fileno(), bytes(size), data)
