"""Undoes what a call has done to its process. docs/guides/python.md lists what that covers.

What an import changes is kept, because the module stays imported and may rely on it.
"""

import _signal  # type: ignore[import-not-found]  # The public module's wrappers would take longer than an empty call.
import builtins
import locale
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

_SIGNALS = sorted(int(one) for one in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP} if one < 32)
_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
_LIMITS = sorted({value for name, value in vars(resource).items() if name.startswith("RLIMIT_")})


class _Part(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object] | None = None  # If this is None, a change can't be undone.


def _variables() -> dict[bytes, bytes]:
    return dict(os.environb._data)  # type: ignore[attr-defined]  # A copy through the mapping takes 100 times as long.


def _set_variables(variables: Mapping[bytes, bytes]) -> None:
    for name in os.environb.keys() - variables.keys():
        del os.environb[name]
    os.environb.update(variables)
    time.tzset()


def _folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:
        return None


def _umask() -> int:
    os.umask(mask := os.umask(0o077))
    return mask


def _set_handlers(handlers: list[Any]) -> None:
    for number, handler in zip(_SIGNALS, handlers, strict=True):
        if _signal.getsignal(number) != handler:
            _signal.signal(number, handler)


def _set_limits(limits: list[tuple[int, int]]) -> None:
    for kind, limit in zip(_LIMITS, limits, strict=True):
        resource.setrlimit(kind, limit)


def _set_streams(streams: tuple[Any, Any, Any]) -> None:
    sys.stdin, sys.stdout, sys.stderr = streams


def _set_lists(lists: tuple[list[str], list[str]]) -> None:
    sys.path, sys.argv = map(list, lists)


def _set_tracers(tracers: tuple[Any, Any]) -> None:
    sys.settrace(tracers[0])
    sys.setprofile(tracers[1])


_PARTS = (
    _Part(_variables, _set_variables),  # `set_variables` expects this one first.
    _Part(_folder, os.chdir),
    _Part(_umask, os.umask),
    _Part(lambda: list(map(_signal.getsignal, _SIGNALS)), _set_handlers),
    _Part(lambda: _signal.pthread_sigmask(0, ()), lambda mask: signal.pthread_sigmask(signal.SIG_SETMASK, mask)),
    _Part(lambda: list(map(resource.getrlimit, _LIMITS)), _set_limits),
    _Part(lambda: os.sched_getaffinity(0), lambda cpus: os.sched_setaffinity(0, cpus)),
    _Part(lambda: os.getpriority(os.PRIO_PROCESS, 0)),
    _Part(lambda: (sys.stdin, sys.stdout, sys.stderr), _set_streams),
    _Part(lambda: [os.fstat(descriptor).st_ino for descriptor in (0, 1, 2)]),
    _Part(lambda: (list(sys.path), list(vars(sys)["argv"])), _set_lists),  # This must not count as a use of argv.
    _Part(sys.getrecursionlimit, sys.setrecursionlimit),
    _Part(lambda: (sys.gettrace(), sys.getprofile()), _set_tracers),
    _Part(lambda: locale.setlocale(locale.LC_ALL), lambda name: locale.setlocale(locale.LC_ALL, name)),
)


def _read_all() -> list[Any]:
    return [part.read() for part in _PARTS]


class ProcessState:
    """There is one of these in a process, as it wraps the import statement."""

    def __init__(self) -> None:
        self._wanted = _read_all()
        self._import, self._thread = builtins.__import__, threading.get_ident()
        self._is_importing = False
        self._before_import: list[Any] | None = None
        builtins.__import__ = self._watched_import
        sys.meta_path.insert(0, self)

    def keep(self) -> None:
        """Makes the present state the one that calls start with."""
        self._wanted = _read_all()

    def set_variables(self, variables: dict[str, str]) -> None:
        for name, value in variables.items():
            os.environb[name.encode()] = self._wanted[0][name.encode()] = os.fsencode(value)

    def restore(self) -> bool:
        """Returns False if something can't be undone."""
        try:
            for timer in _TIMERS:
                signal.setitimer(timer, 0)
            for part, wanted, found in zip(_PARTS, self._wanted, _read_all(), strict=True):
                if found != wanted:
                    if not part.write:
                        return False
                    part.write(wanted)
            sys.stdout.flush()
            sys.stderr.flush()
        except Exception:  # The call may have closed a stream, removed the folder or lowered a hard limit.
            return False
        return True

    def find_spec(self, *_: object) -> None:
        """Python asks this only for a module that is not yet imported, so other import statements cost little."""
        if self._is_importing and self._before_import is None and threading.get_ident() == self._thread:
            self._before_import = _read_all()

    def _watched_import(self, *arguments: Any, **keywords: Any) -> Any:
        if self._is_importing or threading.get_ident() != self._thread:
            return self._import(*arguments, **keywords)
        self._is_importing = True
        try:
            return self._import(*arguments, **keywords)
        finally:
            before, self._before_import, self._is_importing = self._before_import, None, False
            if before:
                self._wanted = list(map(_with_changes, self._wanted, before, _read_all()))


def _with_changes(wanted: Any, before: Any, after: Any) -> Any:
    if isinstance(after, dict):
        kept = {name: value for name, value in wanted.items() if name in after or name not in before}
        return kept | {name: value for name, value in after.items() if before.get(name) != value}
    return wanted if after == before else after
