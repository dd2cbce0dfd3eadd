"""Asks NVIDIA's management library, which comes with its driver, what some GPUs do."""

import ctypes
import functools
from collections.abc import Collection, Sequence

_MOST_PROCESSES = 256


class _Process(ctypes.Structure):
    _fields_ = (("pid", ctypes.c_uint), ("memory", ctypes.c_ulonglong), ("instances", ctypes.c_uint * 2))


@functools.cache
def _library() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("libnvidia-ml.so.1")
        return None if library.nvmlInitWithFlags(0) else library
    except (OSError, AttributeError):
        return None


def usage(gpus: Sequence[str], is_shared: bool, pids: Collection[int]) -> tuple[float | None, int | None]:
    """Returns how many of the GPUs are busy, and the memory in use. Each is an index or a UUID."""
    if not (gpus and (library := _library())):
        return None, None
    try:
        devices = [_device(library, gpu) for gpu in gpus]
        if is_shared:  # The driver tells only how busy the whole device is.
            return None, _memory_of(library, devices[0], pids)
        memory = sum(_read(library.nvmlDeviceGetMemoryInfo, one, ctypes.c_ulonglong * 3)[2] for one in devices)
    except (OSError, AttributeError):
        return None, None
    try:
        busy = sum(_read(library.nvmlDeviceGetUtilizationRates, one, ctypes.c_uint * 2)[0] for one in devices)
    except OSError:  # A MIG instance does not tell.
        return None, memory
    return busy / 100, memory


def _device(library: ctypes.CDLL, gpu: str) -> ctypes.c_void_p:
    device = ctypes.c_void_p()
    if gpu.isdecimal():
        _check(library.nvmlDeviceGetHandleByIndex_v2(int(gpu), ctypes.byref(device)))
    else:
        _check(library.nvmlDeviceGetHandleByUUID(gpu.encode(), ctypes.byref(device)))
    return device


def _read(function: "ctypes._NamedFuncPointer", device: ctypes.c_void_p, kind: type) -> list[int]:
    _check(function(device, values := kind()))
    return list(values)


def _memory_of(library: ctypes.CDLL, device: ctypes.c_void_p, pids: Collection[int]) -> int:
    count, processes = ctypes.c_uint(_MOST_PROCESSES), (_Process * _MOST_PROCESSES)()
    _check(library.nvmlDeviceGetComputeRunningProcesses_v3(device, ctypes.byref(count), processes))
    return sum(process.memory for process in processes[: count.value] if process.pid in pids)


def _check(status: int) -> None:
    if status:
        raise OSError(f"NVML returned {status}")
