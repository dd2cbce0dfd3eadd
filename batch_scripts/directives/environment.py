"""Gives a running job the variables that its script expects of a batch system."""

from collections.abc import Callable, Mapping
from typing import Any

from ...lrm.allocation.base import Allocation
from ..steps.installing import step_variables
from .dialect import Place
from .registry import DIALECTS


def index_variables() -> list[str]:
    """Returns the names that all batch systems have for an array job's index."""
    return [name for dialect in DIALECTS.values() for name in dialect.index_variables]


def script_variables(
    script: Mapping[str, Any], place: Place, allocation: Allocation | None, write: Callable[[str, str], str]
) -> dict[str, str]:
    """Returns what to add to the variables of the job's share. `script` comes from `BatchScript.stored`.

    `write` stores a program under a name, and returns its path. PATH is given only its new front.
    """
    dialect = DIALECTS[script["lrm"]]
    variables = {name: str(value) for name, value in dialect.place_variables(place).items() if value is not None}
    own: dict[str, str] = script["variables"] | (step_variables(allocation, write) if dialect.has_steps else {})
    if not allocation or allocation.lrm not in dialect.lrm:
        return variables | own
    # The block's own values are the true ones, and an MPI launcher can reach other nodes only with the block's id.
    kept = {*allocation.passed_to_jobs, *(name for name, one in allocation.share_variables(place.share).items() if one)}
    needed = dialect.id_variables if len(place.share.hosts) > 1 else ()
    return {name: value for name, value in variables.items() if name not in kept} | {
        name: value for name, value in own.items() if name not in needed
    }
