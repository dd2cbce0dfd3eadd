"""Prints all that this process has inherited, as JSON. The list follows execve(2), fork(2) and sbatch(1)."""

import json
import os
import resource
import sys
from pathlib import Path

# The shell that starts this gives its own id, because Python changes signals and variables as it starts.
SHELL = Path("/proc", sys.argv[1])
STATUS = ("Umask", "Uid", "Gid", "Groups", "SigBlk", "SigIgn", "CapEff", "NoNewPrivs", "Seccomp", "THP_enabled")
STATUS += ("Cpus_allowed_list", "Mems_allowed_list")


def probe():
    status = dict(line.split(":", 1) for line in (SHELL / "status").read_text().splitlines())
    variables = (entry.partition("=") for entry in (SHELL / "environ").read_text().split("\0") if entry)
    stat = (SHELL / "stat").read_text().rpartition(")")[2].split()
    limits = (name for name in dir(resource) if name.startswith("RLIMIT_") and name != "RLIMIT_OFILE")
    # The C library keeps signals 32 and 33 for itself, and posix_spawn leaves them ignored.
    status["SigIgn"] = hex(int(status["SigIgn"], 16) & ~(0b11 << 31))
    return {
        **{name: status.get(name, "").strip() for name in STATUS},
        **{f"${name}": value for name, _, value in variables},
        **{name: resource.getrlimit(getattr(resource, name)) for name in limits},
        **{name: (SHELL / name).read_text() for name in ("oom_score_adj", "personality", "coredump_filter", "cgroup")},
        "folder": os.getcwd(),
        "nice": os.nice(0),
        "scheduling policy": os.sched_getscheduler(0),
        "descriptors": sorted(set(os.listdir(SHELL / "fd")) - {"255"}),
        "stdin": os.readlink(SHELL / "fd/0"),
        "blocking output": [os.get_blocking(1), os.get_blocking(2)],
        "terminal": stat[4],
        "leads its group": stat[2] == SHELL.name,
    }


if __name__ == "__main__":
    print(json.dumps(probe()))
