"""A job's environment."""

import os
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...config.site import Site
from ...config.variables import without_private
from ...lrm.allocation.base import Allocation, JobShare
from ...lrm.allocation.current import current_allocation
from ...lrm.allocation.environment import job_variables, without_batch_variables
from ..run import Run

_THREAD_COUNTS = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    *("NUMEXPR_NUM_THREADS", "JULIA_NUM_THREADS", "RAYON_NUM_THREADS"),
)
_KEPT = 64


class Environments:
    """`folder` is the agent's own, which goes when the agent does."""

    def __init__(self, site: Site, host: str, has_gpus: bool, folder: Path) -> None:
        self._site, self._host, self._has_gpus, self._folder = site, host, has_gpus, folder
        self._agent = dict(os.environ)
        self._allocation = current_allocation(self._agent)
        self._own = without_private(without_batch_variables(self._agent))
        from_setup = [*self._agent.get("PILOTQ_SET_BY_SETUP", "").split(), *site.env]
        self._site_variables = site.env | {name: self._own[name] for name in from_setup if name in self._own}
        self._shared: dict[tuple[Any, ...], dict[bytes, bytes]] = {}

    def shared(self, run: Run) -> dict[bytes, bytes]:
        """All but the job's own `env` and identity. Runs that have the same get the same object."""
        grant = run.grant
        key = (grant.context_id, run.queue, *run.gpus, *grant.hosts)
        if key not in self._shared:
            if len(self._shared) >= _KEPT:
                self._shared.clear()
            self._shared[key] = _encoded(self._inherited(grant.context) | self._of_resources(run))
        return self._shared[key]

    def whole(self, run: Run, folder: str) -> dict[bytes, bytes]:
        grant, env = run.grant, self.shared(run).copy()
        env[b"PWD"] = os.fsencode(folder)
        if "env" in grant.spec:
            env |= _encoded(grant.spec["env"])
        env[b"PILOTQ_JOB"], env[b"PILOTQ_ATTEMPT"] = grant.id.encode(), b"%d" % grant.attempt
        return env

    def _inherited(self, context: Mapping[str, Any]) -> dict[str, str]:
        submitted: dict[str, str] | None = None if self._site.ssh else context.get("env")
        if submitted is None:
            return self._own | self._site_variables
        env = submitted | self._site_variables
        if "PATH" in self._site_variables and "PATH" in submitted:
            env["PATH"] = os.pathsep.join(dict.fromkeys(f"{env['PATH']}:{submitted['PATH']}".split(os.pathsep)))
        return env

    def _of_resources(self, run: Run) -> dict[str, str]:
        shape, hosts = run.shape, run.grant.hosts
        # Without one, a launcher in a one-node job would go by the whole block's hosts.
        hostfile = self._hostfile(hosts or [self._host], shape.cores) if hosts or self._allocation else None
        env = job_variables(self._allocation, JobShare(hosts or [self._host], shape.resources, hostfile))
        # A multi-node job is given one task for each core.
        env |= dict.fromkeys(_THREAD_COUNTS, "1" if hosts else str(shape.cores))
        env |= {"PILOTQ_SITE": self._site.name, "PILOTQ_CORES": str(shape.cores)}
        if hosts and hostfile:
            env |= {"PILOTQ_NODES": str(len(hosts)), "PILOTQ_HOSTFILE": hostfile}
        if self._has_gpus:
            # Slurm sets both unless it knows the maker. AMD's runtime heeds both, one after the other.
            only_amd = "ROCR_VISIBLE_DEVICES" in self._agent and "CUDA_VISIBLE_DEVICES" not in self._agent
            env["ROCR_VISIBLE_DEVICES" if only_amd else "CUDA_VISIBLE_DEVICES"] = ",".join(run.gpus)
        return env

    def _hostfile(self, hosts: Sequence[str], cores: int) -> str:
        lines = (self._allocation or Allocation({})).hostfile_lines(hosts, cores)
        text = "".join(f"{host}\n" for host in lines)
        path = self._folder / f"hosts-{zlib.crc32(text.encode()):08x}"
        if not path.exists():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_text(text)
        return str(path)


def _encoded(env: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
