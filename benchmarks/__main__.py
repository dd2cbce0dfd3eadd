"""Measures the figures of docs/reference/performance.md, and prints them as JSON Lines."""

import argparse
import json
import os

from . import agent_cost, crowd, dispatch, packing, reruns, scale, shims, speed, three_sites, ways_in, wide_agents

_ALL = (
    *(speed.short_jobs, speed.many_jobs, speed.busy_slots, speed.chain, speed.calls, speed.graph, speed.futures),
    *(packing.workflows, packing.mixed_widths, scale.million, scale.fan, agent_cost.agent, crowd.crowd),
    *(dispatch.many_shapes, dispatch.late_batch, dispatch.lost_messages, dispatch.single_submits, dispatch.slow_disk),
    *(dispatch.start_up, crowd.idle_blocks, three_sites.three_sites, reruns.stale_check),
    *(ways_in.executors, ways_in.caps, ways_in.parallel, ways_in.snakemake, ways_in.sleeps, ways_in.steering),
    *(ways_in.environments, shims.shims, wide_agents.wide_agents),
)
BENCHMARKS = {benchmark.__name__: benchmark for benchmark in _ALL}


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:15} {benchmark.__doc__}" for name, benchmark in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default all, which take about an hour")
    parser.add_argument("--rounds", type=int, default=3, help="of alternating runs")
    options = parser.parse_args()
    for name in set(options.names) - BENCHMARKS.keys():
        parser.error(f"no benchmark is named {name}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every start of Python would compile its imports
    for name in options.names or BENCHMARKS:
        figures = BENCHMARKS[name](options.rounds)
        rounded = {key: round(value, 3) if isinstance(value, float) else value for key, value in figures.items()}
        print(json.dumps({"benchmark": name, **rounded}), flush=True)


if __name__ == "__main__":
    main()
