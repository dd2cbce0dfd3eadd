"""Many single `sbatch` calls through the shims, on a private Slurm. It prints one JSON line.

The first calls start the shim as a tool would. The others call it within this process, which saves only Python's start.
"""

import argparse
import contextlib
import io
import json
import os
import statistics
import subprocess
import time

from pilotq.client.sites import effective_settings
from pilotq.compat.slurm.backend import ShimPool
from pilotq.compat.slurm.main import run_shim
from tests.support import clusters

from .pool import pool, wait_for

_NODES, _CORES, _AS_PROCESSES = 2, 4, 20
_SBATCH = ["--parsable", "--time=1", "--output=/dev/null", "--wrap", "echo $SLURM_JOB_ID >> ran"]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shims", description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000)
    jobs = parser.parse_args().jobs
    site = {"lrm": "slurm", "cores_per_node": _CORES, "max_nodes": _NODES}
    with clusters.slurm(nodes=_NODES, cpus=_CORES) as cluster, cluster.as_default(), pool(cluster=site) as running:
        running.time("shims shims")

        def call(name, *arguments):
            began = time.perf_counter()
            printed = subprocess.check_output([running.dir / "shims" / name, *arguments], cwd=running.dir, text=True)
            return time.perf_counter() - began, printed.split()

        began, load = time.perf_counter(), os.getloadavg()[0]
        calls = [call("sbatch", *_SBATCH) for _ in range(_AS_PROCESSES)]
        os.environ.update(running.env)
        with contextlib.chdir(running.dir), contextlib.redirect_stdout(io.StringIO()) as printed:
            shim_pool = ShimPool(effective_settings, print)
            for _ in range(jobs - _AS_PROCESSES):
                assert run_shim("sbatch", _SBATCH, shim_pool) == 0
        wait_for(lambda: not running.reader.batch("sbatch").unfinished)
        seconds = time.perf_counter() - began
        ids = [*(one for _, (one,) in calls), *printed.getvalue().split()]
        assert sorted((running.dir / "ran").read_text().split()) == sorted(set(ids)) and len(ids) == jobs
        listing, states = call("sacct", "-XnP", "--format=State")
        assert states == ["COMPLETED"] * jobs
        figures = {
            "jobs": jobs,
            "slurm_jobs": len(cluster.run(["squeue", "--noheader", "--states=all"]).stdout.splitlines()),
            "seconds": round(seconds, 1),
            "sbatch_seconds": round(statistics.median(seconds for seconds, _ in calls), 2),
            "sacct_seconds": round(listing, 2),
            "load": round(load, 1),
        }
        print(json.dumps(figures))


if __name__ == "__main__":
    main()
