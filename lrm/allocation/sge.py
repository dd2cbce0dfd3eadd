"""A Grid Engine allocation."""

import os
from collections.abc import Mapping

from .base import CLOCK, Allocation, JobShare, read_clock, read_count


class GridEngineAllocation(Allocation):
    lrm = "sge"
    id_variable = "JOB_ID"
    launcher = "qrsh"
    prefixes = ("SGE_",)
    unprefixed = (
        *("JOB_ID", "JOB_NAME", "JOB_SCRIPT", "NHOSTS", "NQUEUES", "NSLOTS", "PE", "PE_HOSTFILE", "QUEUE"),
        *("REQNAME", "REQUEST", "RESTARTED"),
    )
    user_settings = ("SGE_ROOT", "SGE_CELL", "SGE_CLUSTER_NAME", "SGE_QMASTER_PORT", "SGE_EXECD_PORT", "SGE_ARCH")
    passed_to_jobs = ("JOB_ID", "JOB_NAME", "QUEUE", "SGE_TASK_ID", "SGE_RSH_COMMAND")
    node_file_variable = "PE_HOSTFILE"

    @classmethod
    def surrounds(cls, environ: Mapping[str, str]) -> bool:
        return bool(environ.get("SGE_JOB_SPOOL_DIR"))  # JOB_ID is too common a name to rely on.

    @property
    def cores(self) -> int | None:
        on_one_host = read_count(self.environ.get("NSLOTS")) if self.environ.get("NHOSTS") == "1" else None
        return self.slots.get(self.node) or on_one_host

    def end_time(self) -> float | None:
        limit = read_clock(rf"hard resource_list:.*\bh_rt={CLOCK}", self.ask("qstat", "-j", self.id))
        try:
            # Grid Engine writes this file as the job starts.
            return limit and os.stat(f"{self.environ['SGE_JOB_SPOOL_DIR']}/pid").st_mtime + limit
        except OSError:
            return None

    def submission_variables(self, folder: str | None, host: str | None) -> dict[str, str]:
        return {name: value for name, value in (("SGE_O_WORKDIR", folder), ("SGE_O_HOST", host)) if value}

    def share_variables(self, share: JobShare) -> Mapping[str, object]:
        # PE_HOSTFILE has another format, so MPI learns the hosts from its own variables.
        nodes = len(share.hosts)
        return {"NSLOTS": share.slots, "NHOSTS": nodes, "HYDRA_LAUNCHER": "sge" if nodes > 1 else None}
