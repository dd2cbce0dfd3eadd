"""An allocation of PBS or Torque."""

import time
from collections.abc import Mapping
from typing import ClassVar

from .base import CLOCK, Allocation, JobShare, read_clock, read_count
from .pbsdsh import PBSDSH


class PbsAllocation(Allocation):
    lrm = "pbs"
    id_variable = "PBS_JOBID"
    launcher = "pbsdsh"
    prefixes = ("PBS_",)
    unprefixed = ("NCPUS",)
    user_settings = ("PBS_CONF_FILE", "PBS_DEFAULT", "PBS_EXEC", "PBS_HOME", "PBS_SERVER")
    passed_to_jobs = (
        *("PBS_JOBID", "PBS_JOBNAME", "PBS_QUEUE", "PBS_ENVIRONMENT", "PBS_JOBCOOKIE", "PBS_MOMPORT"),
        *("PBS_NODENUM", "PBS_TASKNUM", "PBS_VNODENUM", "PBS_VERSION", "PBS_JOBFS"),
    )
    node_file_variable = "PBS_NODEFILE"
    tracks_sessions = True
    scratch_names = ("PBS_JOBFS",)
    commands: ClassVar[Mapping[str, str]] = {"pbsdsh": PBSDSH}

    @property
    def cores(self) -> int | None:
        if "NCPUS" not in self.environ:
            return None
        # The node file counts MPI ranks, and NCPUS counts the cores of only one chunk or rank.
        return max(read_count(self.environ["NCPUS"]) or 0, self.slots.get(self.node, 0))

    def end_time(self) -> float | None:
        return pbs_end(self.ask("qstat", "-f", self.id), time.time())

    def submission_variables(self, folder: str | None, host: str | None) -> dict[str, str]:
        return {name: value for name, value in (("PBS_O_WORKDIR", folder), ("PBS_O_HOST", host)) if value}

    def share_variables(self, share: JobShare) -> Mapping[str, object]:
        return {"NCPUS": share.resources.cores, **self._hosts_of(share)}

    def _hosts_of(self, share: JobShare) -> dict[str, str | None]:
        return {
            "PBS_NODEFILE": share.hostfile,
            "PBS_PILOTQ_HOST": self.node,
            "PBS_PILOTQ_NODEFILE": self.environ.get("PBS_NODEFILE"),
            "PBS_PILOTQ_WORKDIR": share.workdir,
            "PBS_PILOTQ_PATH": self.environ.get("PATH"),
        }


class TorqueAllocation(PbsAllocation):
    lrm = "torque"

    @classmethod
    def surrounds(cls, environ: Mapping[str, str]) -> bool:
        return super().surrounds(environ) and ("PBS_NUM_PPN" in environ or "TORQUE" in environ.get("PBS_VERSION", ""))

    @property
    def cores(self) -> int | None:
        return self.slots.get(self.node) or read_count(self.environ.get("PBS_NUM_PPN"))

    def share_variables(self, share: JobShare) -> Mapping[str, object]:
        sizes = {"PBS_NUM_NODES": len(share.hosts), "PBS_NUM_PPN": share.resources.cores, "PBS_NP": share.slots}
        return {**sizes, **self._hosts_of(share)}


def pbs_end(record: str, now: float) -> float | None:
    limit = read_clock(rf"Resource_List\.walltime = {CLOCK}", record)
    return limit and now + limit - (read_clock(rf"resources_used\.walltime = {CLOCK}", record) or 0)
