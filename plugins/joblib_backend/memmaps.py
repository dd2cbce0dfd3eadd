"""Passes arrays that are mapped from a file by that file's name."""

import copyreg
import hashlib
import mmap
import os
import sys
import tempfile
import threading
from collections.abc import Mapping
from typing import Any

from pilotq import BadInput


def reduce_mapped(obj: Any, *, is_on_this_machine: bool, shares_files: bool) -> Any:
    """Returns NotImplemented for all that travels as a copy."""
    numpy = sys.modules.get("numpy")
    if not numpy or type(obj) not in (numpy.ndarray, numpy.memmap) or not obj.size:
        return NotImplemented
    whole = obj
    while (base := getattr(whole, "base", None)) is not None and not isinstance(base, mmap.mmap):
        whole = base
    if base is None or not isinstance(whole, numpy.memmap) or whole.mode == "c":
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
    return _mapped, (*file, type(obj) is numpy.memmap, (obj.shape, obj.dtype, start, obj.strides))


class LargeArrays:
    """As joblib's own back ends do, it writes each large argument to a file once, for the tasks to map."""

    def __init__(self, keywords: Mapping[str, Any]) -> None:
        self._most, self._mode = keywords.get("max_nbytes"), keywords.get("mmap_mode")
        self._parent = keywords.get("temp_folder") or os.environ.get("JOBLIB_TEMP_FOLDER")
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._lock = threading.Lock()

    @property
    def are_shared(self) -> bool:
        """Says whether tasks would see each other's writes."""
        return self._most is not None and self._mode in ("r+", "w+")

    def reduce(self, obj: Any) -> Any:
        numpy = sys.modules.get("numpy")
        if not (numpy and type(obj) is numpy.ndarray and self._mode and self._most is not None):
            return NotImplemented
        if obj.nbytes <= self._most or obj.dtype.hasobject:
            return NotImplemented
        array = obj if obj.flags.forc else obj.copy()
        data = array.ravel("K").view(numpy.uint8)
        with self._lock:
            if not self._folder:
                if self._parent:
                    os.makedirs(self._parent, exist_ok=True)
                self._folder = tempfile.TemporaryDirectory(prefix="joblib-pilotq-", dir=self._parent)
            # The array may have changed since the task before.
            path = f"{self._folder.name}/{id(obj) * self.are_shared}-{hashlib.sha256(data).hexdigest()}"
            if not os.path.exists(path):
                data.tofile(path)
        view = (array.shape, array.dtype, 0, array.strides)
        return _mapped, (path, self._mode.replace("w", "r"), 0, array.nbytes, True, view)

    def remove(self) -> None:
        with self._lock:
            folder, self._folder = self._folder, None
        if folder:
            folder.cleanup()


def _mapped(path: str, mode: Any, offset: int, size: int, is_memmap: bool, view: tuple[Any, ...]) -> Any:
    import numpy

    # A memmap that a task returns is a copy, and its file may be gone by then.
    copyreg.pickle(numpy.memmap, lambda array: numpy.asarray(array).__reduce__())
    shape, dtype, start, strides = view
    whole = numpy.memmap(path, numpy.uint8, mode, offset, size)
    array = numpy.ndarray.__new__(numpy.memmap if is_memmap else numpy.ndarray, shape, dtype, whole, start, strides)
    if is_memmap:
        vars(array).update(vars(whole))
    return array
