"""One small case, simulated and then run by the real `pilotq` on a private real Slurm.

python -m benchmarks.simulator.on_slurm [--jobs 100] [--seconds 20]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import tomli_w

from pilotq.config.settings import parse_settings
from tests.support.clusters import Cluster, open_folder, slurm

from .cluster import Machine
from .run import simulate
from .workloads import equal_tasks

_NODES, _CORES = 4, 8
# Nobody else uses this Slurm, and it has no prolog. The rest is as in every other simulated case.
_MACHINE = Machine(_NODES, _CORES, load=0.0, cycle=1.0, prolog=0.0)
_PATIENCE = 600.0

Figures = dict[str, float]


def main() -> None:
    parser = argparse.ArgumentParser(description="Check the simulator against real Slurm, and print both as JSON.")
    parser.add_argument("--jobs", type=int, default=100)
    parser.add_argument("--seconds", type=int, default=20, help="that each job sleeps; it states half as much again")
    options = parser.parse_args()
    if options.jobs < 1 or not 1 <= options.seconds <= 600:
        parser.error("give one job or more, of 1 to 600 seconds")
    site = {"lrm": "slurm", "cores_per_node": _CORES, "max_nodes": _NODES, "job_time": f"{options.seconds * 3 // 2}s"}
    settings = tomli_w.dumps({"broker": {"address": "127.0.0.1"}, "sites": {"slurm": site}})
    figures = {
        "simulated": _simulated(settings, options.jobs, options.seconds),
        "real": _real(settings, options.jobs, options.seconds),
    }
    print(json.dumps(figures, indent=1))


def _simulated(settings: str, jobs: int, seconds: int) -> Figures:
    site = parse_settings(settings).sites["slurm"]
    # The jobs state their time through the site's job_time.
    result = simulate(equal_tasks(jobs, seconds), "pilotq, no time stated", site=site, machine=_MACHINE)
    return _figures(result.seconds, result.batch_jobs, result.charged * 3600, result.used * 3600)


def _real(settings: str, jobs: int, seconds: int) -> Figures:
    with open_folder() as folder, slurm(nodes=_NODES, cpus=_CORES) as cluster:
        (folder / "pilotq.toml").write_text(settings)
        try:
            _pilotq(folder, cluster, "up")
            began = time.monotonic()
            _pilotq(folder, cluster, "run", "--quiet", "--batch=case", f"--array=1-{jobs}", "--", "sleep", str(seconds))
            took = time.monotonic() - began
            held = _node_seconds_of_blocks(cluster)
            rows = [json.loads(row) for row in _pilotq(folder, cluster, "jobs", "case", "--json").splitlines()]
        finally:
            _pilotq(folder, cluster, "down")
    return _figures(took, len(held), sum(held), sum(row["ended"] - row["started"] for row in rows) / _CORES)


def _pilotq(folder: Path, cluster: Cluster, *arguments: str) -> str:
    env = {name: value for name, value in os.environ.items() if not name.startswith("PILOTQ_")}
    env |= cluster.env | {"PILOTQ_HOME": str(folder / "home")}
    argv = [sys.executable, "-m", "pilotq", *arguments]
    return subprocess.run(argv, cwd=folder, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout


def _node_seconds_of_blocks(cluster: Cluster) -> list[float]:
    """By Slurm's own record, once pilotq has given every block back. Slurm soon forgets jobs, so it is read often."""
    held: dict[str, float] = {}
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        listing = cluster.run(["squeue", "--noheader", "--states=all", "--format=%i %t %D %S %e"], check=True).stdout
        rows = [line.split() for line in listing.splitlines()]
        live = {name for name, state, *_ in rows if state in ("PD", "CF", "R", "CG")}
        for name, _, nodes, start, end in rows:
            if name not in live:
                held[name] = int(nodes) * (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()
        if not live:
            return list(held.values())
        time.sleep(2)
    raise TimeoutError("pilotq did not give its blocks back")


def _figures(seconds: float, blocks: int, charged: float, used: float) -> Figures:
    return {
        "seconds": round(seconds, 1),
        "blocks": blocks,
        "node_seconds_charged": round(charged),
        "node_seconds_used": round(used),
    }


if __name__ == "__main__":
    main()
