"""One small case on an idle cluster, to set beside the same run on a real one.

python -m benchmarks.simulator.case --nodes 4 --cores 8 --jobs 96 --seconds 20
"""

import argparse
import json
from dataclasses import asdict, replace

from pilotq.config.errors import BadInput
from pilotq.config.settings import load_settings
from pilotq.config.shape import Shape, misfit
from pilotq.config.site import Site

from .cluster import Machine
from .run import simulate
from .workloads import equal_tasks


def main():
    parser = argparse.ArgumentParser(description="Simulate equal one-core jobs on an idle cluster, and print JSON.")
    parser.add_argument("--nodes", type=int, default=4)
    parser.add_argument("--cores", type=int, default=8, help="of a node")
    parser.add_argument("--config", help="a pilotq.toml, whose first site is used in place of --nodes and --cores")
    parser.add_argument("--jobs", type=int, default=96)
    parser.add_argument("--seconds", type=float, default=20.0, help="that each job runs")
    parser.add_argument("--time", type=float, help="seconds that each job states; none by default")
    parser.add_argument("--cycle", type=float, default=1.0, help="seconds between the batch system's passes")
    parser.add_argument("--start", type=float, default=1.0, help="seconds from a block's start to its first job")
    options = parser.parse_args()
    if min(options.nodes, options.cores, options.jobs, options.seconds, options.cycle) <= 0:
        parser.error("nodes, cores, jobs, seconds and cycle must be more than 0")

    site = Site("simulated", "slurm", cores_per_node=options.cores, max_nodes=options.nodes)
    try:
        site = next(iter(load_settings(options.config).sites.values())) if options.config else site
    except BadInput as error:
        parser.error(str(error))
    site = replace(site, job_time=options.time or site.job_time, max_block_time=site.max_block_time or 86400.0)
    if why := misfit(Shape(time=max(options.seconds, site.job_time or 0)), site):
        parser.error(f"no job could end: {why}")
    machine = Machine(site.max_nodes, site.cores_per_node, 0.0, options.cycle, prolog=0.0, agent_start=options.start)
    workload = equal_tasks(options.jobs, options.seconds)
    # The jobs state their time through the site's job_time.
    print(json.dumps(asdict(simulate(workload, "pilotq, no time stated", site=site, machine=machine)), indent=1))


if __name__ == "__main__":
    main()
