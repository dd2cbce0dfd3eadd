"""One workflow on a private Slurm, through pilotq and through Snakemake's generic cluster plugin, and run locally.

It prints a JSON line for each, and fails unless all three give the same files.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from tests.support import clusters

from .pool import pool

_NODES, _CORES = 2, 4
_PLUGINS = Path(__file__).resolve().parents[1] / "plugins"
_SNAKEFILE = """
rule gather:
    input: expand("out/{n}.sum", n=range(config["samples"]))
    output: "out/all.txt"
    shell: "cat {input} > {output}"
rule make:
    output: "out/{n}.data"
    shell: "seq {wildcards.n} 7 9000 > {output}"
rule order:
    input: "out/{n}.data"
    output: "out/{n}.sorted"
    shell: "LC_ALL=C sort {input} > {output}"
rule digest:
    input: "out/{n}.sorted"
    output: "out/{n}.sum"
    shell: "sha256sum {input} > {output}"
"""
_SBATCH = "sbatch --parsable --cpus-per-task {threads} --output /dev/null"
_WAYS = {
    "local": ["--cores", _NODES * _CORES],
    "pilotq": ["--jobs", 100, "--executor", "pilotq", "--pilotq-config", "../pilotq.toml"],
    # It looks for each job's marker file. Once a second, where its default is once in ten.
    "cluster-generic": [
        *("--jobs", 100, "--executor", "cluster-generic", "--cluster-generic-submit-cmd", _SBATCH),
        *("--seconds-between-status-checks", 1, "--max-status-checks-per-second", 1000),
    ],
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.snakemake_plugin", description=__doc__)
    parser.add_argument("--samples", type=int, default=100, help="each takes three steps")
    samples = parser.parse_args().samples
    site = {"lrm": "slurm", "cores_per_node": _CORES, "max_nodes": _NODES}
    with clusters.slurm(nodes=_NODES, cpus=_CORES) as cluster, cluster.as_default(), pool(cluster=site) as running:
        expected = None
        for way, options in _WAYS.items():
            before, load = _next_job_id(cluster), os.getloadavg()[0]
            seconds, outputs = _run(running, way, [*options, "--config", f"samples={samples}"])
            running.time("down")  # its idle blocks would hold the nodes
            expected = expected or outputs
            if outputs != expected or len(outputs) != 3 * samples + 1:
                raise AssertionError(f"{way} gave other outputs than the local run")
            figures = {"steps": len(outputs), "seconds": round(seconds, 1), "load before": round(load, 1)}
            print(json.dumps({"way": way, **figures, "Slurm jobs": _next_job_id(cluster) - before - 1}), flush=True)


def _run(running, way, options):
    """pilotq's servers are down at first, so their start is in its time."""
    folder = running.dir / way
    folder.mkdir()
    (folder / "Snakefile").write_text(_SNAKEFILE)
    argv, began = [sys.executable, "-m", "snakemake", *map(str, options)], time.perf_counter()
    done = subprocess.run(argv, cwd=folder, env=running.env | {"PYTHONPATH": str(_PLUGINS)}, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"{way}: {done.stderr.decode()[-3000:]}")
    return time.perf_counter() - began, {path.name: path.read_bytes() for path in (folder / "out").iterdir()}


def _next_job_id(cluster):
    """Slurm numbers its jobs in order, so two of these count the jobs between them."""
    job = cluster.run(["sbatch", "--parsable", "--hold", "--wrap", "true"], check=True).stdout.strip()
    cluster.run(["scancel", job], check=True)
    return int(job)


if __name__ == "__main__":
    main()
