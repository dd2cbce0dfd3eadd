"""The processes that run an Executor's calls, and the agent's handle on them. Their Python may be another."""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any


def _moved(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"...calls.{module}", __name__), name)


# Pickles of format 2 name two modules of `calls` by their earlier place, and any process may load those.
for _name in ("pickling", "values"):
    _module = sys.modules[f"{__name__}.{_name}"] = ModuleType(f"{__name__}.{_name}")
    vars(_module).update(__getattr__=functools.partial(_moved, _name), __file__=__file__)
