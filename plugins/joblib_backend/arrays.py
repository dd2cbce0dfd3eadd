"""Passes a task's large arrays as joblib's own back ends do."""

import hashlib
import os
import sys
import tempfile
import threading
from collections.abc import Mapping
from typing import Any

from pilotq.calls.memmaps import mapped


class LargeArrays:
    """It writes each large argument to a file once, for the tasks to map."""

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
        return mapped, (path, self._mode.replace("w", "r"), 0, array.nbytes, True, view)

    def remove(self) -> None:
        with self._lock:
            folder, self._folder = self._folder, None
        if folder:
            folder.cleanup()
