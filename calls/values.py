"""Pickles what calls return and raise. `pickle.loads` reads a value in any process, also without the user's script.

Stored pickles name `load_with_script`, so it must stay here.
"""

import contextlib
import functools
import io
import pickle
import sys
from types import FunctionType, ModuleType
from typing import Any

from .pickling import CACHED_FUNCTION, ScriptPickler, ScriptUnpickler, bare_exception, script_globals
from .script import Globals, is_interpreter, load_group

_PLAIN = (type(None), int, float, str, bytes, bool)
_LONGEST_CONSTANT = 1000


def dump_value(value: Any) -> bytes:
    if type(value) in _PLAIN:
        return pickle.dumps(value)
    pickler = ScriptPickler(file := io.BytesIO(), by_name=True)
    pickler.dump(value)
    if not pickler.used:
        return file.getvalue()
    groups = _pickled_groups(tuple(Globals().stamps(pickler.used, _is_code).items()))
    return pickle.dumps(_WithScript(list(pickler.named or pickler.used), groups, file.getvalue()))


def dump_failure(error: BaseException, traceback: str) -> bytes:
    """An exception that holds something unpicklable still arrives as its class, with that thing's `repr`."""
    with contextlib.suppress(Exception):
        return pickle.dumps((dump_value(error), traceback))
    with contextlib.suppress(Exception):
        return pickle.dumps((dump_value(_picklable_copy(error)), traceback))
    return pickle.dumps((None, traceback))


def _picklable_copy(error: BaseException) -> BaseException:
    def picklable(value: Any) -> Any:
        try:
            dump_value(value)
        except Exception:
            return repr(value)
        return value

    copy = bare_exception(type(error), tuple(map(picklable, error.args)))
    vars(copy).update((name, picklable(value)) for name, value in vars(error).items())
    return copy


def load_with_script(needed: list[str], groups: list[tuple[list[str], bytes]], data: bytes) -> Any:
    """A process that has the script uses its own classes and functions. Any other gets those that came along."""
    script = script_globals()
    if not (is_interpreter() or script.keys() >= set(needed)):
        script = {"__name__": "__main__"}
    for names, pickled in groups if is_interpreter() or script is not script_globals() else ():
        if not script.keys() >= set(names):
            script |= load_group(names, pickled, script) | script
    return ScriptUnpickler(io.BytesIO(data), script).load()


class _WithScript:
    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return load_with_script, self._arguments


def _is_code(value: Any) -> bool:
    """The script's data stays behind, as it may be a large model or an open connection."""
    is_constant = type(value) in _PLAIN and sys.getsizeof(value) < _LONGEST_CONSTANT
    return is_constant or isinstance(value, (FunctionType, CACHED_FUNCTION, type, ModuleType))


@functools.lru_cache(maxsize=16)
def _pickled_groups(stamps: tuple[tuple[str, str], ...]) -> list[tuple[list[str], bytes]]:
    groups = []
    for names in Globals().groups(name for name, _ in stamps):
        Globals().dump_group(names, file := io.BytesIO())
        groups.append((names, file.getvalue()))
    return groups
