"""Gives a Slurm script's job its own `srun`.

The job has an id of its own, which the real srun would not know. And off Slurm there is no real one.
"""

import os
import sys
from collections.abc import Callable

from ...lrm.allocation.base import Allocation
from ...lrm.real_commands import MARKER
from ...remote.shell import join


def step_variables(allocation: Allocation | None, write: Callable[[str, str], str]) -> dict[str, str]:
    # The job may change PYTHONPATH and PYTHONHOME, so the agent's own search path is written out.
    start = f"import sys; sys.path[:] = {sys.path!a}; from pilotq.batch_scripts.steps.srun import main; main()"
    srun = write("steps/srun", f'#!/bin/sh\nexec {join([sys.executable, "-E", "-P", "-c", start])} "$@"\n')
    write(f"steps/{MARKER}", "")
    block = allocation.id if allocation and allocation.lrm == "slurm" else ""
    return {"PATH": os.path.dirname(srun), "PILOTQ_SRUN": srun, "PILOTQ_SRUN_BLOCK": block}
