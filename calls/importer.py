"""Imports the user's own modules as the submitter had them, whatever their files hold by now."""

import base64
import contextlib
import functools
import hashlib
import importlib.util
import marshal
import os
import pickle
import sys
import sysconfig
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

_WRAPPERS = (FunctionType, staticmethod, classmethod, type(functools.cache(abs)))


_INSTALLED = tuple(
    {os.path.join(sysconfig.get_path(name), "") for name in ("stdlib", "platstdlib", "purelib", "platlib")}
)


class SentModule(NamedTuple):
    path: str | None  # A namespace package has none.
    folders: list[str] | None  # Only a package has these.
    digest: str = ""
    source: str | None = None  # This is packed. It is None if there was too much to send.
    # This packs the code of the functions that differ from those in the file. In format 2, it may hold variables too.
    imported: str | None = None


def is_own_path(path: str) -> bool:
    return not (f"{path}/".startswith(_INSTALLED) or "/site-packages" in path or "/dist-packages" in path)


def pack_text(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def unpack_text(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


def plain_function(value: Any) -> Any:
    """Returns the function inside a decorator, a static or class method, or a property."""
    value = value.fget if isinstance(value, property) else value
    while isinstance(value, _WRAPPERS) and hasattr(value, "__wrapped__"):
        value = value.__wrapped__
    return value


class Importer:
    """`around` gives the context in which a module's code runs."""

    def __init__(self, around: Callable[[str], AbstractContextManager[None]]) -> None:
        self.modules: dict[str, list[Any]] = {}
        self._around = around
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self.modules:
            return None
        sent = SentModule(*self.modules[name])
        if sent.path is None:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = sent.folders
            return spec
        return importlib.util.spec_from_file_location(
            name, sent.path, loader=_Loader(name, sent, self._around), submodule_search_locations=sent.folders
        )


class _Loader(SourceFileLoader):
    def __init__(self, name: str, sent: SentModule, around: Callable[[str], AbstractContextManager[None]]) -> None:
        super().__init__(name, sent.path or "")
        self._sent, self._around = sent, around

    def get_code(self, fullname: str) -> CodeType | None:
        with contextlib.suppress(OSError):
            if hashlib.sha256(self.get_data(self.path)).hexdigest() == self._sent.digest:
                return super().get_code(fullname)  # This may use the compiled file.
        if self._sent.source is None:
            raise ImportError(f"{self.path} is missing here, or has changed since the call was submitted")
        return self.source_to_code(unpack_text(self._sent.source), self.path)

    def exec_module(self, module: ModuleType) -> None:
        with self._around(self.name):
            super().exec_module(module)
            self._restore_code(module)

    def _restore_code(self, module: ModuleType) -> None:
        for (*owners, name), value in marshal.loads(unpack_text(self._sent.imported)) if self._sent.imported else ():
            owner = vars(module).get(owners[0]) if owners else module
            function = plain_function(vars(owner).get(name)) if owner else None
            if isinstance(value, CodeType) and isinstance(function, FunctionType):
                function.__code__ = value
            elif owner:
                is_code = isinstance(value, CodeType)
                setattr(owner, name, FunctionType(value, vars(module)) if is_code else pickle.loads(value))
