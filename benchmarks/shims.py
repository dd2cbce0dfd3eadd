"""Single calls of the shims beside Slurm's own commands, on a private Slurm."""

import statistics
import subprocess
import time

from tests.support import clusters

from .pool import pool, wait_for

_NODES, _CORES, _CALLS = 2, 4, 100
_SBATCH = ["sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap", "true"]


def shims(rounds):
    """Milliseconds for one sbatch, and for one squeue of that job. Then 2,000 jobs, each with its own sbatch."""
    site = {"lrm": "slurm", "cores_per_node": _CORES, "max_nodes": _NODES}
    with clusters.slurm(nodes=_NODES, cpus=_CORES) as cluster, cluster.as_default(), pool(cluster=site) as running:
        running.time("shims shims")
        ways = {"Slurm": running.env, "shim": running.env | {"PATH": f"{running.dir}/shims:{running.env['PATH']}"}}
        samples = {}

        def call(way, *argv):
            began = time.perf_counter()
            printed = subprocess.check_output(argv, cwd=running.dir, env=ways[way], text=True)
            samples.setdefault(f"{way} {argv[0]}", []).append(1000 * (time.perf_counter() - began))
            return printed.strip()

        for _ in range(_CALLS):
            for way in ways:
                job = call(way, *_SBATCH)
                assert job in call(way, "squeue", "-j", job)
                call(way, "scancel", job)
        figures = {name: statistics.median(times) for name, times in samples.items()}
        began, first = time.perf_counter(), int(call("Slurm", *_SBATCH))
        ids = [call("shim", *_SBATCH[:2], *_SBATCH[3:-1], "echo $SLURM_JOB_ID >> ran") for _ in range(2000)]
        wait_for(lambda: not running.reader.batch("sbatch").unfinished)
        assert sorted((running.dir / "ran").read_text().split()) == sorted(set(ids))
        seconds, blocks = time.perf_counter() - began, int(call("Slurm", *_SBATCH)) - first - 1
        return figures | {"seconds for 2,000": seconds, "Slurm jobs for them": blocks}
