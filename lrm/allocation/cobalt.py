"""A Cobalt allocation."""

from collections.abc import Mapping, Sequence

from ..launchers import launch_argv
from .base import Allocation, JobShare, read_count, read_epoch


class CobaltAllocation(Allocation):
    lrm = "cobalt"
    id_variable = "COBALT_JOBID"
    prefixes = ("COBALT_",)
    user_settings = ("COBALT_CONFIG_FILES",)
    passed_to_jobs = ("COBALT_JOBID", "COBALT_PARTNAME", "COBALT_ENDTIME")
    node_file_variable = "COBALT_NODEFILE"

    def end_time(self) -> float | None:
        return read_epoch(self.environ.get("COBALT_ENDTIME", ""))

    def share_variables(self, share: JobShare) -> Mapping[str, object]:
        return {"COBALT_JOBSIZE": len(share.hosts), "COBALT_NODEFILE": share.hostfile}

    def on_each_node(self, argv: Sequence[str]) -> list[str]:
        on_cray = self.node_file_variable not in self.environ
        if on_cray and (size := read_count(self.environ.get("COBALT_JOBSIZE"))):
            return launch_argv("aprun", size, list(argv))
        return super().on_each_node(argv)
