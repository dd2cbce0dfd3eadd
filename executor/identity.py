"""Says what makes two calls of a durable Executor the same. docs/guides/python.md has the rule.

Unlike a real pickle, the description here is the same in each run of a script, and ignores comments and line numbers.
"""

import ast
import contextlib
import dis
import functools
import importlib.metadata
import importlib.util
import os
import re
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec, PathFinder
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

from ..calls.importer import SentModule, unpack_text
from ..calls.pickling import CACHED_FUNCTION, CachePickler, globals_in_strings
from ..calls.script import Digest
from .future import CallFuture
from .modules import Modules, attributes_of, is_own_path, read_module
from .variables import is_plain

_TRACKING_ID = re.compile(r"[0-9a-f]{32}")  # cloudpickle gives each class a random one.
# These differ with the shell or the allocation that a script is started from, and calls get their own.
_NOT_COMPARED = re.compile(r"_|PWD|OLDPWD|SHLVL|TMPDIR|(PILOTQ|SLURM|PBS|LSB|SGE|SSH)_.*")
_READERS_OF_ARGV = {"argv", "parse_args", "parse_known_args"}


class Identities:
    def __init__(self, modules: Modules, environment: dict[str, str]) -> None:
        self._modules, self._environment = modules, environment
        self._of_modules: dict[tuple[int, frozenset[str]], tuple[str, set[str]]] = {}

    def of(self, value: Any) -> str:
        describer = _Describer(digest := Digest())
        describer.dump(value)
        if (key := (self._modules.generation, frozenset(describer.modules))) not in self._of_modules:
            self._of_modules[key] = self._describe_modules(key[1])
        modules, words = self._of_modules[key]
        named = sorted(name for name in self._environment if name in words or name in describer.words)
        variables = [(name, self._environment[name]) for name in named if not _NOT_COMPARED.fullmatch(name)]
        digest.write(ascii((modules, variables, describer.reads_argv and sys.argv[1:])).encode())
        return str(digest)

    def _describe_modules(self, names: Iterable[str]) -> tuple[str, set[str]]:
        """Follows the imports of the user's own modules. It also returns the strings in them."""
        pending, versions, words = set(names), dict[str, Any](), set[str]()
        while pending:
            name = pending.pop()
            top, parent = name.partition(".")[0], name.rpartition(".")[0]
            if name in versions or top in ("", "__main__", "pilotq") or not (spec := _spec_of(name)):
                continue
            if module := self._own_module(name, spec):
                versions[name] = module.digest, module.imported, _plain_data(name)
                imports, strings = _read_source(module.source, spec.parent)
                pending |= {parent, *imports}
                words |= strings
            elif top not in sys.stdlib_module_names:
                is_own = spec.origin and is_own_path(spec.origin)
                versions[name if is_own else top] = _file_version(spec.origin) if is_own else _installed_version(top)
        return ascii(sorted(versions.items())), words

    def _own_module(self, name: str, spec: ModuleSpec) -> SentModule | None:
        """One that only the calls import is read now, so that they run what was compared."""
        if name not in self._modules.sent and spec.origin and spec.origin.endswith(".py") and is_own_path(spec.origin):
            folders = spec.submodule_search_locations
            self._modules.add(name, read_module(os.path.abspath(spec.origin), folders and list(folders)))
        return self._modules.sent.get(name)


class _Describer(CachePickler):
    def __init__(self, file: Digest) -> None:
        super().__init__(file)
        self.modules: set[str] = set()
        self.words: set[str] = set()  # These are the strings in the code, which may name environment variables.
        self.reads_argv = False
        self._open_sets: set[int] = set()

    def persistent_id(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is str:  # A pickle shows which equal strings are one object, which varies.
            return obj.encode(errors="surrogatepass")
        if kind not in (set, frozenset) or id(obj) in self._open_sets:
            return None
        return kind, sorted(self._digest_of(member, obj) for member in obj)

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CallFuture):
            return CallFuture, (obj.name,)
        if isinstance(obj, TypeVar):
            return TypeVar, (obj.__name__,)
        if isinstance(obj, CodeType):
            self._note_names(obj)
            counts = (obj.co_argcount, obj.co_posonlyargcount, obj.co_kwonlyargcount, obj.co_flags)
            names = (obj.co_names, obj.co_varnames, obj.co_freevars, obj.co_cellvars)
            return tuple, ((obj.co_code, obj.co_exceptiontable, obj.co_consts, counts, names),)
        if isinstance(obj, ModuleType):
            self.modules.add(obj.__name__)
        elif isinstance(obj, (FunctionType, CACHED_FUNCTION, type, type(len))):
            self.modules.add(str(obj.__module__))
        reduced = super().reducer_override(obj)
        if reduced is NotImplemented or not isinstance(obj, FunctionType | type) or len(reduced) < 3:
            return reduced
        make, arguments, (attributes, slots), *rest = reduced
        if isinstance(obj, type):
            arguments = tuple(one for one in arguments if not (type(one) is str and _TRACKING_ID.fullmatch(one)))
            return make, arguments, (attributes | {"__firstlineno__": None}, slots), *rest
        self.modules.update(module.__name__ for module in slots.pop("_cloudpickle_submodules"))
        slots["__globals__"] |= globals_in_strings(obj)
        return make, (arguments[0],), (attributes, slots), *rest

    def _note_names(self, code: CodeType) -> None:
        self.words.update(constant for constant in code.co_consts if isinstance(constant, str))
        self.modules |= _imports_of(code)
        self.reads_argv |= not _READERS_OF_ARGV.isdisjoint(code.co_names)

    def _digest_of(self, member: Any, owner: Any) -> str:
        describer = _Describer(digest := Digest())
        describer.modules, describer.words = self.modules, self.words
        describer._open_sets = self._open_sets | {id(owner)}
        describer.dump(member)
        return str(digest)


def _plain_data(module: str) -> str:
    """A module may have read these values from a file or the command line as it was imported."""
    variables = attributes_of(sys.modules.get(module)).items()
    _Describer(digest := Digest()).dump([one for one in variables if not one[0].startswith("__") and is_plain(one[1])])
    return str(digest)


@functools.lru_cache(maxsize=1024)
def _imports_of(code: CodeType) -> set[str]:
    names, module = set(), ""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            names.add(module := instruction.argval)
        elif instruction.opname == "IMPORT_FROM":
            names.add(f"{module}.{instruction.argval}")
    return names


@functools.lru_cache(maxsize=4096)
def _read_source(source: str | None, package: str) -> tuple[set[str], set[str]]:
    """Returns the names that a module may import, and its strings."""
    imports, strings = set[str](), set[str]()
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(ast.parse(unpack_text(source) if source else "")):
            match node:
                case ast.Import(names):
                    imports.update(alias.name for alias in names)
                case ast.ImportFrom(module, names, level):
                    with contextlib.suppress(ImportError):
                        base = importlib.util.resolve_name("." * level + (module or ""), package)
                        imports.update([base], (f"{base}.{alias.name}" for alias in names))
                case ast.Constant(str(text)):
                    strings.add(text)
    return imports, strings


def _spec_of(name: str) -> ModuleSpec | None:
    """Finds a module without importing it, or the packages that it is in."""
    if isinstance(spec := attributes_of(sys.modules.get(name)).get("__spec__"), ModuleSpec):
        return spec
    with contextlib.suppress(ImportError, ValueError, KeyError):
        if not (parent := name.rpartition(".")[0]):
            return importlib.util.find_spec(name)
        if (package := _spec_of(parent)) and package.submodule_search_locations:
            return PathFinder.find_spec(name, list(package.submodule_search_locations))
    return None


def _file_version(path: str | None) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        details = os.stat(path or "")
        return details.st_size, details.st_mtime_ns
    return None


@functools.cache
def _installed_version(top: str) -> Any:
    """The list of a package's files has their digests, so it also shows a change that kept the version number."""
    if not (names := sorted(set(_distributions().get(top, ())))):
        return _file_version(spec.origin if (spec := _spec_of(top)) else None)
    digest = Digest()
    for distribution in map(importlib.metadata.distribution, names):
        digest.write(f"{distribution.version} {distribution.read_text('RECORD')}".encode())
    return str(digest)


_distributions = functools.cache(importlib.metadata.packages_distributions)
