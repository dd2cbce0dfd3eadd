"""Says what makes two calls of a durable Executor the same. docs/guides/python.md has the rule.

The digest covers the very objects that are sent. It leaves out only the modules that the call's code does not lead to,
and the command line and variables that it does not mention. `reuse.py` checks that the call has not used those.
"""

import contextlib
import functools
import importlib.metadata
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, NamedTuple

from ..calls.importer import is_own_path
from ..calls.pickling import Reducer
from ..calls.script import Digest, Globals
from ..calls.slots import attributes_of
from ..calls.state import Describer
from .modules import Modules, read_module
from .state import ModuleState, Variable

# These differ with the shell or the allocation that a script is started from, and calls get their own.
NOT_COMPARED = re.compile(
    r"_|PWD|OLDPWD|SHLVL|TMPDIR|DISPLAY|WINDOWID|STY|(PILOTQ|SLURM|PBS|LSB|SGE|SSH|XDG_SESSION|DBUS)_.*|(TERM|TMUX).*"
)
_READERS_OF_ARGV = re.compile(r"argv|parse_(known_)?(intermixed_)?args")
_KEPT = 1024


class Description(NamedTuple):
    digest: str
    modules: frozenset[str] = frozenset()
    words: frozenset[str] = frozenset()


class Identity(NamedTuple):
    digest: str
    modules: frozenset[str]  # It covers these of the user's modules.
    of_all_modules: str  # This digest covers every one that is loaded.


class Identities:
    def __init__(
        self, modules: Modules, state: ModuleState, script: Globals, special: Reducer, environment: Mapping[str, str]
    ) -> None:
        self._modules, self._state, self._script, self._special = modules, state, script, special
        self._environment = environment
        self._of_globals: dict[tuple[str, str], Description] = {}
        self._of_modules: dict[frozenset[str], Description] = {}

    def modules_have_changed(self) -> None:
        self._of_modules.clear()

    def describe(self, value: Any, *, by_name: bool = True) -> Description:
        """Describes the value, and the script's globals that travel with it."""
        own, used = self._alone(value, by_name)
        stamps = self._script.stamps(used)
        return _joined([own, *(self._of_global(name, stamp) for name, stamp in sorted(stamps.items()))])

    def of(self, parts: Iterable[Description]) -> Identity:
        code = _joined(parts)
        modules = self._describe_modules(code.modules.union(self._modules.plugins))
        words = code.words | modules.words
        variables = sorted(item for item in self._environment.items() if item[0] in words)
        variables = [item for item in variables if not NOT_COMPARED.fullmatch(item[0])]
        arguments = any(map(_READERS_OF_ARGV.fullmatch, words)) and sys.argv[1:]
        digest = _digest((code.digest, modules.digest, variables, arguments))
        return Identity(digest, modules.modules, self._describe_modules(frozenset(self._modules.loaded)).digest)

    def _alone(self, value: Any, by_name: bool) -> tuple[Description, Iterable[str]]:
        describer = Describer(None, by_name=by_name, special=self._special if by_name else self._script.special)
        describer.dump(value)
        modules = describer.modules | ({value.module} if type(value) is Variable else set())
        return Description(str(describer.digest), frozenset(modules), frozenset(describer.words)), describer.used

    def _of_global(self, name: str, stamp: str) -> Description:
        if (name, stamp) not in self._of_globals:
            if len(self._of_globals) > _KEPT:
                self._of_globals.clear()
            own = self._alone(self._script.value(name), False)[0]
            self._of_globals[name, stamp] = own._replace(digest=name + own.digest)
        return self._of_globals[name, stamp]

    def _describe_modules(self, names: frozenset[str]) -> Description:
        """Follows the imports and the state of the user's own modules. The result lists only those."""
        if names in self._of_modules:
            return self._of_modules[names]
        pending, own, installed = set(names), dict[str, Description](), dict[str, Any]()
        while pending:
            name = pending.pop()
            top = name.partition(".")[0]
            if name in own or top in ("", "__main__", "pilotq") or not (spec := _spec_of(name)):
                continue
            if self._is_sent(name, spec):
                own[name] = self._of_module(name)
                pending |= own[name].modules
            elif top not in sys.stdlib_module_names:
                is_own = spec.origin and is_own_path(spec.origin)
                installed[name if is_own else top] = file_version(spec.origin) if is_own else _installed_version(top)
        digest = _digest(([(name, own[name].digest) for name in sorted(own)], sorted(installed.items())))
        words = frozenset[str]().union(*(one.words for one in own.values()))
        self._of_modules[names] = Description(digest, frozenset(own), words)
        return self._of_modules[names]

    def _of_module(self, name: str) -> Description:
        sent, facts, entries = self._modules.sent[name], self._modules.facts(name), self._state.entries.get(name, {})
        stamps = sorted((slot, entry.stamp) for slot, entry in entries.items())
        modules = {name.rpartition(".")[0], *facts.imports}.union(*(entry.modules for entry in entries.values()))
        own = Description(_digest((sent.digest, sent.imported, stamps)), frozenset(modules), frozenset(facts.words))
        used = self._script.stamps(one for entry in entries.values() for one in entry.used)
        return _joined([own, *(self._of_global(*item) for item in sorted(used.items()))])

    def _is_sent(self, name: str, spec: ModuleSpec) -> bool:
        """One that only the calls import is read now, so that they run what was compared."""
        if name not in self._modules.sent and spec.origin and spec.origin.endswith(".py") and is_own_path(spec.origin):
            folders = spec.submodule_search_locations
            self._modules.add(name, read_module(os.path.abspath(spec.origin), folders and list(folders)))
        return name in self._modules.sent


def _joined(parts: Iterable[Description]) -> Description:
    digests, modules, words = zip(*parts, strict=True)
    return Description(_digest(digests), frozenset().union(*modules), frozenset().union(*words))


def _digest(value: Any) -> str:
    (digest := Digest()).write(ascii(value).encode())
    return str(digest)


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


def file_version(path: str | None) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        details = os.stat(path or "")
        return details.st_size, details.st_mtime_ns
    return None


@functools.cache
def _installed_version(top: str) -> Any:
    """The list of a package's files has their digests, so it also shows a change that kept the version number."""
    if not (names := sorted(set(_distributions().get(top, ())))):
        return file_version(spec.origin if (spec := _spec_of(top)) else None)
    digest = Digest()
    for distribution in map(importlib.metadata.distribution, names):
        digest.write(f"{distribution.version} {distribution.read_text('RECORD')}".encode())
    return str(digest)


_distributions = functools.cache(importlib.metadata.packages_distributions)
