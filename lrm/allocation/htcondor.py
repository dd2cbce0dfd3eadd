"""An HTCondor slot."""

from .base import Allocation, read_count, read_lines


class HTCondorAllocation(Allocation):
    lrm = "htcondor"
    id_variable = "_CONDOR_JOB_AD"
    # The other variables that start with _CONDOR_ are settings.
    prefixes = (
        *("_CONDOR_JOB_", "_CONDOR_MACHINE_AD", "_CONDOR_SCRATCH_DIR", "_CONDOR_SLOT", "_CONDOR_Assigned"),
        *("_CONDOR_CHIRP_", "_CONDOR_ANCESTOR_", "_CONDOR_WRAPPER_", "_CHIRP_"),
    )
    unprefixed = ("BATCH_SYSTEM", "APPTAINER_CACHEDIR", "SINGULARITY_CACHEDIR")
    passed_to_jobs = ("_CONDOR_SCRATCH_DIR",)

    @property
    def id(self) -> str:
        return self._class_ad("_CONDOR_JOB_AD").get("ClusterId", "")

    @property
    def cores(self) -> int | None:
        return read_count(self._class_ad("_CONDOR_MACHINE_AD").get("Cpus"))

    @property
    def memory(self) -> int | None:
        return (read_count(self._class_ad("_CONDOR_MACHINE_AD").get("Memory")) or 0) << 20 or None

    def _class_ad(self, variable: str) -> dict[str, str]:
        pairs = (line.partition(" = ") for line in read_lines(self.environ.get(variable)))
        return {name: value for name, _, value in pairs}
