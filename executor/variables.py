"""Finds the variables that a script has changed in its own modules, as in `settings.RATE = 0.1`."""

import argparse
import ast
import contextlib
import copy
import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import cloudpickle

log = logging.getLogger("pilotq")

_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_MUTATORS = {
    *("add", "append", "clear", "discard", "extend", "insert", "pop", "popitem"),
    *("remove", "reverse", "setdefault", "sort", "update"),
}
_MOST_BYTES = 1 << 20
_DEEPEST = 20
_MISSING = object()


def literals_of(tree: ast.Module) -> dict[str, Any]:
    """Returns the names that a module sets once, to a literal. What it changes itself may depend on the process."""
    changes, literals = Counter(_changed_names(tree)), {}
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value) if value:
                with contextlib.suppress(ValueError, TypeError):
                    literals[name] = ast.literal_eval(value)
    return {name: value for name, value in literals.items() if changes[name] == 1 and not name.startswith("__")}


def _changed_names(node: ast.AST, is_local: bool = False) -> Iterator[str]:
    match node:
        case ast.Global(names):
            yield from names
        case ast.Name(name, ast.Store() | ast.Del()) if not is_local:
            yield name
        case ast.Subscript(ast.Name(name), _, ast.Store() | ast.Del()):
            yield name
        case ast.Attribute(ast.Name(name), method) if method in _MUTATORS:
            yield name
    is_local = is_local or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda)
    for child in ast.iter_child_nodes(node):
        yield from _changed_names(child, is_local)


def is_plain(value: Any, depth: int = _DEEPEST) -> bool:
    """Says whether this is only numbers and text, perhaps in containers."""
    kind = type(value)
    if kind in _SCALARS or not depth:
        return kind in _SCALARS
    if kind in (argparse.Namespace, SimpleNamespace):
        return is_plain(vars(value), depth - 1)
    members = value.items() if kind is dict else value
    return kind in (list, tuple, set, frozenset, dict) and all(is_plain(member, depth - 1) for member in members)


def snapshot(module: Mapping[str, Any], names: Mapping[str, Any]) -> dict[str, Any]:
    values = {name: module.get(name, _MISSING) for name in names}
    return {name: copy.deepcopy(value) if is_plain(value) else value for name, value in values.items()}


def differing(module: Mapping[str, Any], earlier: Mapping[str, Any]) -> list[str]:
    return [
        name for name, old in earlier.items() if (new := module.get(name, _MISSING)) is not old and _differs(new, old)
    ]


def _differs(new: Any, old: Any) -> bool:
    try:
        return type(new) is not type(old) or bool(new != old)
    except Exception:  # An array has no single truth value.
        return True


def pickled_changes(module: Mapping[str, Any], literals: Mapping[str, Any]) -> Iterator[tuple[str, bytes]]:
    for name in (name for name in differing(module, literals) if name in module):
        try:
            if len(data := cloudpickle.dumps(module[name])) > _MOST_BYTES:
                raise ValueError("it is larger than 1M")
        except Exception as error:
            advice = "Set it in the Executor's initializer, or pass it as an argument"
            log.warning("calls get the value in the file for %s.%s, as %s. %s", module["__name__"], name, error, advice)
        else:
            yield name, data
