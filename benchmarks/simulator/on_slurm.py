"""A wave of short jobs and then one longer job, simulated and run by the real `pilotq` on a private real Slurm.

python -m benchmarks.simulator.on_slurm [--one-by-one]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from datetime import datetime

import tomli_w

from pilotq.config.settings import parse_settings
from pilotq.lrm.registry import effective
from tests.support.clusters import open_folder, slurm

from .cluster import Machine
from .run import simulate
from .workloads import Workload

_NODES, _CORES, _JOBS, _SHORT, _LONG = 4, 8, 64, 20, 60
# Nobody else uses this Slurm, and it has no prolog. The rest is as in every other simulated case.
_MACHINE = Machine(_NODES, _CORES, load=0.0, cycle=1.0, prolog=0.0)
_SITE = {"lrm": "slurm", "cores_per_node": _CORES, "max_nodes": _NODES}
_PATIENCE = 600.0


def main():
    parser = argparse.ArgumentParser(description="Check the simulator against real Slurm, and print both as JSON.")
    parser.add_argument("--one-by-one", action="store_true", help="submit the last job only when the others have ended")
    print(json.dumps({"simulated": _simulated(), "real": _real(parser.parse_args().one_by_one)}, indent=1))


def _simulated():
    site = effective(parse_settings(tomli_w.dumps({"sites": {"slurm": _SITE | {"shared_nodes": True}}})).sites["slurm"])
    workload = Workload("case", [_SHORT] * _JOBS + [_LONG], ["sleep"] * (_JOBS + 1), {_JOBS: list(range(_JOBS))})
    result = simulate(workload, "pilotq, no time stated", site=site, machine=_MACHINE)
    return _figures(result.seconds, result.batch_jobs, result.charged * 3600 * _CORES)


def _real(one_by_one):
    with open_folder() as folder, slurm(nodes=_NODES, cpus=_CORES) as cluster:
        (folder / "pilotq.toml").write_text(
            tomli_w.dumps({"broker": {"address": "127.0.0.1"}, "sites": {"slurm": _SITE}})
        )
        try:
            _pilotq(folder, cluster, "up")
            began = time.monotonic()
            _pilotq(
                folder,
                cluster,
                "run" if one_by_one else "submit",
                "--batch=wave",
                f"--array=1-{_JOBS}",
                "--",
                "sleep",
                str(_SHORT),
            )
            _pilotq(folder, cluster, "run", "--after=wave", "--", "sleep", str(_LONG))
            took = time.monotonic() - began
            held = _core_seconds_of_blocks(cluster)
        finally:
            _pilotq(folder, cluster, "down")
    return _figures(took, len(held), sum(held))


def _pilotq(folder, cluster, *arguments):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PILOTQ_")}
    env |= cluster.env | {"PILOTQ_HOME": str(folder / "home")}
    argv = [sys.executable, "-m", "pilotq", *arguments]
    return subprocess.run(argv, cwd=folder, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout


def _core_seconds_of_blocks(cluster):
    """By Slurm's own record, once pilotq has given every block back. Slurm soon forgets jobs, so it is read often."""
    held = {}
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        listing = cluster.run(["squeue", "--noheader", "--states=all", "--format=%i %t %C %S %e"], check=True).stdout
        rows = [line.split() for line in listing.splitlines()]
        live = {name for name, state, *_ in rows if state in ("PD", "CF", "R", "CG")}
        for name, _, cores, start, end in rows:
            if name not in live:
                held[name] = int(cores) * (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()
        if not live:
            return list(held.values())
        time.sleep(2)
    raise TimeoutError("pilotq did not give its blocks back")


def _figures(seconds, blocks, held):
    busy = (_JOBS * _SHORT + _LONG) / held
    return {"seconds": round(seconds, 1), "blocks": blocks, "core_seconds_held": round(held), "busy": round(busy, 3)}


if __name__ == "__main__":
    main()
