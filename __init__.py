"""pilotq runs very many commands on batch clusters, and loses none."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .config.errors import BadInput, PilotqError, Unreachable
from .model.version import VERSION as __version__

if TYPE_CHECKING:
    from .calls.reporting import report
    from .client.api import Batch, Client, Result
    from .config.job import Job
    from .executor.executor import Executor

__all__ = [
    "BadInput",
    "Batch",
    "Client",
    "Executor",
    "Job",
    "PilotqError",
    "Result",
    "Unreachable",
    "__version__",
    "report",
]

# Imported on first use, because every agent imports this package and needs none of them.
_HOMES = {"Job": "config.job", "Executor": "executor.executor", "report": "calls.reporting"}
_HOMES |= dict.fromkeys(("Batch", "Client", "Result"), "client.api")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
