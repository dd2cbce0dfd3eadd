"""Gives a running job the variables that its script expects of a batch system."""

from collections.abc import Mapping
from typing import Any

from ...lrm.allocation.base import Allocation
from .dialect import Place
from .registry import DIALECTS

_OF_OWN_TIME = ("SLURM_JOB_START_TIME", "SLURM_JOB_END_TIME")
_BY_CORE_OR_GPU = {"SLURM_MEM_PER_CPU": "cores", "SLURM_MEM_PER_GPU": "gpus"}


def index_variables() -> list[str]:
    """Returns the names that all batch systems have for an array job's index."""
    return [name for dialect in DIALECTS.values() for name in dialect.index_variables]


def with_script(
    of_share: Mapping[str, str], script: Mapping[str, Any], place: Place, allocation: Allocation | None
) -> dict[str, str]:
    """Adds to the variables of the job's share. `script` comes from `BatchScript.stored`."""
    dialect = DIALECTS[script["lrm"]]
    variables = {name: str(value) for name, value in dialect.place_variables(place).items() if value is not None}
    own: dict[str, str] = script["variables"]
    if allocation and allocation.lrm in dialect.lrm:
        # The block's own values are the true ones, and an MPI launcher can reach other nodes only with the block's id.
        variables = {name: one for name, one in variables.items() if name not in of_share or name in _OF_OWN_TIME}
        needed = dialect.id_variables if len(place.share.hosts) > 1 else ()
        own = {name: value for name, value in own.items() if name not in needed}
    return _with_one_memory({**of_share, **variables, **own}, place)


def _with_one_memory(variables: dict[str, str], place: Place) -> dict[str, str]:
    """Slurm names the memory only as it was asked for, which may have been changed since."""
    resources = place.share.resources
    for name in _BY_CORE_OR_GPU.keys() & variables.keys():
        is_as_asked = int(variables[name]) * resources.amount(_BY_CORE_OR_GPU[name]) == resources.memory >> 20
        variables.pop("SLURM_MEM_PER_NODE" if is_as_asked else name, None)
    return variables
