"""Measures what each call uses."""

import contextlib
import resource


class Meter:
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
