"""Passes arrays that are mapped from a file by that file's name. Stored pickles name `mapped`."""

import copyreg
import mmap
import os
import sys
from typing import Any

from ..config.errors import BadInput


def reduce_mapped(obj: Any, *, is_on_this_machine: bool, shares_files: bool) -> Any:
    """Returns NotImplemented for all that travels as a copy."""
    numpy = sys.modules.get("numpy")
    if not numpy or type(obj) not in (numpy.ndarray, numpy.memmap) or not obj.size:
        return NotImplemented
    whole = obj
    while (base := _base_of(whole)) is not None and not isinstance(base, mmap.mmap):
        whole = base
    is_shared = (base is not None or hasattr(whole, "_wrapper")) and not isinstance(whole, numpy.memmap)
    if is_shared and obj.flags.writeable:
        raise BadInput("an array in shared memory would become a copy, and writes to it be lost; use an np.memmap")
    if base is None or is_shared or whole.mode == "c":
        return NotImplemented
    is_writable, has_file = obj.flags.writeable and whole.mode != "r", whole.filename and os.path.exists(whole.filename)
    if is_writable and not (is_on_this_machine and has_file):
        cause = "nodes would overwrite each other's pages" if has_file else "its file has no name"
        raise BadInput(
            f"the memmap {whole.filename} is writable, and {cause}; open it with mode='r', and return the results"
        )
    if not (has_file and shares_files):
        return NotImplemented
    if whole.mode != "r":
        whole.flush()
    start = obj.ctypes.data - whole.ctypes.data
    file = (os.fspath(whole.filename), "r+" if is_writable else "r", whole.offset, whole.nbytes)
    return mapped, (*file, type(obj) is numpy.memmap, (obj.shape, obj.dtype, start, obj.strides))


def _base_of(buffer: Any) -> Any:
    return buffer.obj if isinstance(buffer, memoryview) else getattr(buffer, "base", None)


def mapped(path: str, mode: Any, offset: int, size: int, is_memmap: bool, view: tuple[Any, ...]) -> Any:
    import numpy

    # A memmap that a task returns is a copy, and its file may be gone by then.
    copyreg.pickle(numpy.memmap, lambda array: numpy.asarray(array).__reduce__())
    shape, dtype, start, strides = view
    whole = numpy.memmap(path, numpy.uint8, mode, offset, size)
    array = numpy.ndarray.__new__(numpy.memmap if is_memmap else numpy.ndarray, shape, dtype, whole, start, strides)
    if is_memmap:
        vars(array).update(vars(whole))
    return array
