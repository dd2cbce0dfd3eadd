"""Converts a Snakemake step's resources to a job's fields."""

import re
from collections.abc import Mapping
from typing import Any

from pilotq import BadInput

_GRES = re.compile(r"(?:^|,)gpu(?::[^:,]*[^:,\d][^:,]*)?(?::(\d+))?(?=,|$)")  # This matches gpu, gpu:2 and gpu:a100:2.
_MB = 1 << 20  # Snakemake's Slurm plug-in passes mem_mb on as MiB, and rules are tuned to that.
_LEAST_MB = 500  # Snakemake itself may run inside a job, and counts against its memory.


def job_fields(threads: int, resources: Mapping[str, Any]) -> dict[str, Any]:
    def number(name: str) -> float:
        try:
            return float(resources.get(name) or 0)
        except ValueError:
            raise BadInput(f"the resource {name} must be a number, and is {resources[name]!r}") from None

    cores, gres = max(threads, 1), _GRES.search(str(resources.get("gres", "")))
    memory = number("mem_mb_per_cpu") * cores or number("mem_mb")
    return {
        "cores": cores,
        "memory": memory and max(memory, _LEAST_MB) * _MB,
        "time": number("runtime") * 60,
        "gpus": int(number("gpu") or number("nvidia_gpu") or (int(gres[1] or 1) if gres else 0)),
        "sites": tuple(str(resources.get("pilotq_sites") or "").replace(",", " ").split()),
    }
