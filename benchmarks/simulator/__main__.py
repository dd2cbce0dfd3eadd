"""python -m benchmarks.simulator [--cluster KIND] [--json FILE] [WORKLOAD ...]"""

import argparse
import functools
import json
import multiprocessing
import sys
from dataclasses import asdict, replace
from pathlib import Path

from . import workloads
from .cluster import CLUSTERS, Machine
from .report import forecast_table, goal_table, stating_table, table
from .run import STRATEGIES, simulate, site_for

TRACES = Path(__file__).resolve().parents[3] / "shared" / "workloads"


def main():
    parser = argparse.ArgumentParser(description="Time and node-hours of pilotq's planner and of three baselines.")
    parser.add_argument("workloads", nargs="*", help=f"the default is every trace, and {', '.join(workloads.MADE_UP)}")
    parser.add_argument("--cluster", choices=CLUSTERS, default="shared", help="the kind of cluster")
    parser.add_argument("--traces", type=Path, default=TRACES, help="a folder of id,program,runtime_s,after files")
    parser.add_argument("--seeds", type=int, default=40, help="clusters for each workload; a twentieth for million")
    parser.add_argument("--first-seed", type=int, default=1000, help="the planner was tuned on seeds below 1000")
    parser.add_argument("--load", type=float, default=Machine.load, help="the share that other users ask for")
    parser.add_argument("--no-goals", action="store_true", help="leave out the goals fast and cheap")
    parser.add_argument("--misstate", action="store_true", help="try wrong times on the short workloads too")
    parser.add_argument("--processes", type=int, help="the default is one for each core")
    parser.add_argument("--json", type=Path, help="write every run here")
    options = parser.parse_args()

    traces = {path.stem: path for path in sorted(options.traces.glob("*.csv"))}
    if not traces:
        print(f"no traces in {options.traces}, so only the made-up workloads run", file=sys.stderr)
    names = [*traces, *workloads.MADE_UP]
    if set(options.workloads) - set(names) or options.seeds < 1:
        parser.error(f"give one seed or more, and workloads from: {', '.join(names)}")

    machine, results = replace(CLUSTERS[options.cluster], load=options.load), {}
    ways = [way for way in STRATEGIES if not (options.no_goals and way.endswith(("fast", "cheap")))]
    with multiprocessing.Pool(options.processes) as pool:
        for name in options.workloads or names:
            print(name, file=sys.stderr)
            count = max(options.seeds // 20, 1) if name == "million" else options.seeds
            seeds, run = (
                range(options.first_seed, options.first_seed + count),
                functools.partial(_run, traces.get(name, name), machine),
            )
            is_misstated = options.misstate or name in workloads.LONG
            tried = [way for way in ways if is_misstated or not way.endswith(("third stated", "thrice stated"))]
            runs = {way: pool.starmap_async(run, [(way, seed) for seed in seeds], 1) for way in tried}
            results[name] = {way: some.get() for way, some in runs.items()}
    print(table(results), goal_table(results), stating_table(results), forecast_table(results), sep="\n\n")
    if options.json:
        record = {"machine": machine, "site": site_for(machine), "first_seed": options.first_seed, "runs": results}
        options.json.write_text(json.dumps(record, default=asdict, indent=1) + "\n")


def _run(source, machine, way, seed):
    return simulate(_workload(source), way, seed=seed, machine=machine)


@functools.lru_cache(maxsize=1)
def _workload(source):
    return workloads.from_trace(source) if isinstance(source, Path) else workloads.MADE_UP[source]()


if __name__ == "__main__":
    main()
