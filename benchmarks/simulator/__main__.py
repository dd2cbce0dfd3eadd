"""python -m benchmarks.simulator [--json FILE] [WORKLOAD ...]"""

import argparse
import json
import sys
from dataclasses import asdict, replace
from pathlib import Path

from . import workloads
from .report import table
from .run import MACHINE, SITE, STRATEGIES, simulate

TRACES = Path(__file__).resolve().parents[3] / "shared" / "workloads"


def main():
    parser = argparse.ArgumentParser(description="Time and node-hours of pilotq's planner and of three baselines.")
    parser.add_argument("workloads", nargs="*", help="the default is every trace, million and trickle")
    parser.add_argument("--traces", type=Path, default=TRACES, help="a folder of id,program,runtime_s,after files")
    parser.add_argument("--seeds", type=int, default=40, help="clusters for each workload; a twentieth for million")
    parser.add_argument("--first-seed", type=int, default=1000, help="the planner was tuned on seeds below 1000")
    parser.add_argument("--load", type=float, default=MACHINE.load, help="the share that other users ask for")
    parser.add_argument("--json", type=Path, help="write every run here")
    options = parser.parse_args()

    makers = {path.stem: lambda path=path: workloads.from_trace(path) for path in sorted(options.traces.glob("*.csv"))}
    if not makers:
        print(f"no traces in {options.traces}, so only the made-up workloads run", file=sys.stderr)
    makers |= {"million": workloads.million, "trickle": workloads.trickle}
    if set(options.workloads) - set(makers) or options.seeds < 1:
        parser.error(f"give one seed or more, and workloads from: {', '.join(makers)}")

    machine, results = replace(MACHINE, load=options.load), {}
    for name in options.workloads or makers:
        print(name, file=sys.stderr)
        workload = makers[name]()
        count = max(options.seeds // 20, 1) if name == "million" else options.seeds
        seeds = range(options.first_seed, options.first_seed + count)
        results[name] = {way: [simulate(workload, way, seed=n, machine=machine) for n in seeds] for way in STRATEGIES}
    print(table(results))
    if options.json:
        record = {"machine": machine, "site": SITE, "first_seed": options.first_seed, "runs": results}
        options.json.write_text(json.dumps(record, default=asdict, indent=1) + "\n")


if __name__ == "__main__":
    main()
