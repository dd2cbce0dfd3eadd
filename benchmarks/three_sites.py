"""Three unequal sites against one site of their summed size."""

import statistics
from collections import Counter

from .pool import pool

_CORES = {"small": 2, "medium": 4, "large": 10}
_JOBS = 320


def three_sites(rounds):
    """320 jobs of `sleep 1` on sites of 2, 4 and 10 cores, and on one of 16, from no block: the ratio of the times."""
    layouts = {"one": {"whole": sum(_CORES.values())}, "three": _CORES}
    seconds, shares = {name: [] for name in layouts}, Counter()
    with pool(local={"lrm": "local"}) as running:
        for number in range(rounds):
            for name, cores in layouts.items():
                # Sites with new names have no block yet, so each run pays for starting its own.
                running.configure(**{f"{site}-{number}": _site(count) for site, count in cores.items()})
                seconds[name].append(running.time(f"run --quiet --batch {name}-{number} --array 1-{_JOBS} -- sleep 1"))
            shares.update(job.to_json()["site"].split("-")[0] for job in running.reader.batch_jobs(f"three-{number}"))
    ratios = [three / one for one, three in zip(seconds["one"], seconds["three"], strict=True)]
    return {
        **{f"seconds on {name}": statistics.median(times) for name, times in seconds.items()},
        "ratio": statistics.median(ratios),
        "worst ratio": max(ratios),
        **{f"per cent on {site}": 100 * shares[site] / shares.total() for site in _CORES},
    }


def _site(cores):
    return {"lrm": "local", "cores_per_node": cores}
