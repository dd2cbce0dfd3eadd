"""Reads from the source of the user's code what its objects can't tell. Nothing here does any I/O."""

import ast
import contextlib
import functools
import importlib.util
from collections.abc import Iterator
from typing import NamedTuple

_CONSTRUCTORS = ("__init__", "__post_init__", "__new__")


class Facts(NamedTuple):
    imports: set[str]  # It may import modules of these names.
    words: set[str]  # These are its strings and the names that it mentions.
    taken: dict[str, tuple[str, str]]  # `from MODULE import NAME` has bound each of these variables.
    assigned: set[str]  # Its code may give variables or attributes of these names other values than they started with.
    conditional: set[str]  # Which definition these names get depends on a condition.
    registers: set[str]  # It calls these functions as it is imported, and they sound as if they change other modules.


@functools.lru_cache(maxsize=4096)
def facts_of(source: bytes, package: str, *, is_script: bool = False) -> Facts:
    facts = Facts(set(), set(), {}, set(), set(), set())
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        for node, is_making in _nodes(ast.parse(source), is_script, is_making=not is_script):
            _note(facts, node, package, is_making)
    return facts


def _nodes(node: ast.AST, is_script: bool, is_making: bool) -> Iterator[tuple[ast.AST, bool]]:
    """The flag is set where a module or an object gets its first values."""
    yield node, is_making
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        is_making = node.name in _CONSTRUCTORS
    is_unused = isinstance(node, ast.If) and not is_script and ast.unparse(node.test) == "__name__ == '__main__'"
    for child in node.orelse if isinstance(node, ast.If) and is_unused else ast.iter_child_nodes(node):
        yield from _nodes(child, is_script, is_making)


def _called_at_import(module: ast.Module) -> Iterator[str]:
    for statement in module.body:
        bare = [statement.value] if isinstance(statement, ast.Expr) else []
        for call in (*getattr(statement, "decorator_list", ()), *(one for one in bare if isinstance(one, ast.Call))):
            yield ast.unparse(call.func if isinstance(call, ast.Call) else call)


def _note(facts: Facts, node: ast.AST, package: str, is_making: bool) -> None:
    if is_making and isinstance(node, ast.If | ast.Try):
        kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
        facts.conditional.update(one.name for one in ast.walk(node) if isinstance(one, kinds))
    if isinstance(node, ast.Module):
        facts.registers.update(name for name in _called_at_import(node) if "register" in name.lower())
    match node:
        case ast.Import(names):
            facts.imports.update(alias.name for alias in names)
        case ast.ImportFrom(module, names, level):
            with contextlib.suppress(ImportError):
                base = importlib.util.resolve_name("." * level + (module or ""), package)
                facts.imports.update([base], (f"{base}.{alias.name}" for alias in names))
                facts.taken.update({alias.asname or alias.name: (base, alias.name) for alias in names})
                facts.words.update(alias.name for alias in names)
        case ast.Constant(str(text)):
            facts.words.add(text)
        case ast.Global(names):
            facts.assigned.update(names)
        case ast.Attribute(_, name, ast.Store()) if not is_making:
            facts.assigned.add(name)
        case ast.Attribute(_, name):
            facts.words.add(name)
        case ast.Subscript(ast.Name(name) | ast.Attribute(_, name), _, ast.Store()) if not is_making:
            facts.assigned.add(f"{name}[]")
        case ast.Call(ast.Name("setattr"), [_, ast.Constant(str(name)), _]):
            facts.assigned.add(name)
