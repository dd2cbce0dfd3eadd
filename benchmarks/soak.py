"""Long fault trials, one for each seed: is any job lost, ended twice or rerun without cause?

    python -m benchmarks.soak [--seeds 1 2 3 4 5] [--faults 42] [--wave 480] [--at-once 1]

It needs the `test` extra, and root for the full disk. The defaults take about 35 minutes.
"""

import argparse
import contextlib
import functools
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.support.faults.catalogue import FAULTS
from tests.support.faults.trial import Outcome, run_trial, schedule


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--faults", type=int, default=42, help="for each seed")
    parser.add_argument("--wave", type=int, default=480, help="jobs submitted before each fault")
    parser.add_argument("--kinds", nargs="+", default=list(FAULTS), choices=FAULTS, metavar="KIND")
    parser.add_argument("--at-once", type=int, default=1, help="seeds that run side by side")
    options = parser.parse_args()
    with ProcessPoolExecutor(options.at_once, max_tasks_per_child=1) as pool:
        outcomes = list(pool.map(functools.partial(trial, options), options.seeds))
    print(table(outcomes))
    return any(outcome.verdict.problems for outcome in outcomes)


def trial(options: argparse.Namespace, seed: int) -> Outcome:
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="soak-") as folder, contextlib.redirect_stdout(sys.stderr):
        outcome = run_trial(Path(folder), seed, schedule(seed, options.faults, options.kinds), options.wave)
    problems = outcome.verdict.problems
    print(
        f"seed {seed}: {outcome.jobs:,} jobs, {len(outcome.recoveries)} faults, {time.monotonic() - began:.0f} s,",
        f"reruns {dict(outcome.verdict.reruns)}, {len(problems)} problems",
    )
    print(*problems[:50], sep="\n", flush=True)
    return outcome


def table(outcomes: list[Outcome]) -> str:
    reruns = sum((outcome.verdict.reruns for outcome in outcomes), Counter[str]())
    recoveries = defaultdict(list)
    for outcome in outcomes:
        for kind, seconds in outcome.recoveries:
            recoveries[kind].append(seconds)
    rows = [
        f"| {kind} | {len(times)} | {reruns[kind]} | {statistics.median(times):.1f} | {max(times):.1f} |"
        for kind in FAULTS
        if (times := recoveries[kind])
    ]
    jobs, faults = sum(outcome.jobs for outcome in outcomes), sum(map(len, recoveries.values()))
    problems = sum(len(outcome.verdict.problems) for outcome in outcomes)
    head = ["| Fault | Times | Reruns | Median recovery (s) | Longest (s) |", "|---|--:|--:|--:|--:|"]
    return "\n".join([*head, *rows, f"\n{jobs:,} jobs, {faults} faults, {reruns.total()} reruns, {problems} problems"])


if __name__ == "__main__":
    sys.exit(main())
