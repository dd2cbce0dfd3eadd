"""An LSF allocation."""

import time
from collections.abc import Mapping
from functools import cached_property

from .base import CLOCK, Allocation, JobShare, count_slots, read_clock

_MOST_HOSTS_LISTED = 256


class LsfAllocation(Allocation):
    lrm = "lsf"
    id_variable = "LSB_JOBID"
    launcher = "blaunch"
    prefixes = ("LSB_", "LS_")
    unprefixed = ("LSF_JOB_TIMESTAMP_VALUE", "LSF_PM_TASKID", "LSFUSER")
    user_settings = (
        *("LSB_CONFDIR", "LSB_SHAREDIR", "LSB_DEFAULTPROJECT", "LSB_DEFAULTQUEUE", "LSB_DEFAULT_USERGROUP"),
        *("LS_COLORS", "LS_OPTIONS"),
    )
    passed_to_jobs = (
        *("LSB_JOBID", "LSB_JOBINDEX", "LSB_BATCH_JID", "LSB_JOBNAME", "LSB_QUEUE", "LSB_JOBFILENAME"),
        *("LSB_JOBRES_CALLBACK", "LSB_JOBRES_PID", "LS_JOBPID", "LSB_EXEC_CLUSTER"),
    )

    @cached_property
    def slots(self) -> Mapping[str, int]:
        words = self.environ.get("LSB_MCPU_HOSTS", "").split()
        return count_slots([words[start : start + 2] for start in range(0, len(words), 2)])

    @property
    def cores(self) -> int | None:
        return self.slots.get(self.node)

    def end_time(self) -> float | None:
        return lsf_end(self.ask("bjobs", "-noheader", "-o", "time_left", self.id), time.time())

    def submission_variables(self, folder: str | None, host: str | None) -> dict[str, str]:
        return {name: value for name, value in (("LS_SUBCWD", folder), ("LSB_SUB_HOST", host)) if value}

    def share_variables(self, share: JobShare) -> Mapping[str, object]:
        cores, listed = share.resources.cores, share.slots <= _MOST_HOSTS_LISTED
        return {
            "LSB_MCPU_HOSTS": " ".join(f"{host} {cores}" for host in share.hosts),
            # LSF itself also leaves this variable out when it is long.
            "LSB_HOSTS": " ".join(host for host in share.hosts for _ in range(cores)) if listed else None,
            "LSB_DJOB_NUMPROC": share.slots,
            "LSB_DJOB_HOSTFILE": share.hostfile,
        }


def lsf_end(time_left: str, now: float) -> float | None:
    """Returns the end time from a time left of the form `H:MM L`. L marks a limit and E an estimate."""
    minutes = read_clock(rf"^\s*{CLOCK} L", time_left)
    return None if minutes is None else now + minutes * 60
