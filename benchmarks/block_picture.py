"""Runs a small campaign on a private Slurm, and takes docs/images/blocks.png from its report."""

import argparse
import random
from pathlib import Path

from tests.support import clusters
from tests.support.browser import chromium

from .pool import pool, wait_for

_SITE = {"lrm": "slurm", "cores_per_node": 8, "max_nodes": 7, "max_blocks": 6, "min_work": "5s", "idle_timeout": "8s"}
_FAILURES = ("echo 'sample {n}: truncated input' >&2; exit 2", "echo 'MemoryError: no room for {n}G' >&2; exit 1")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.block_picture", description=__doc__)
    parser.add_argument("--image", type=Path, default=Path("docs/images/blocks.png"))
    parser.add_argument("--report", type=Path, help="keep the report here")
    options = parser.parse_args()
    with clusters.slurm(nodes=6) as cluster, cluster.as_default(), pool(cluster=_SITE) as running:
        report = (options.report or running.dir / "report.html").resolve()
        running.time("submit --batch assembly", running.jsonl(_jobs()))
        reader = running.reader
        wait_for(lambda: reader.counts()["done"] > 70)
        busy = [block for block in reader.live_blocks("cluster") if block.count("busy_cores")]
        cluster.run(["scancel", min(busy, key=lambda block: block.nodes).lrm_id], check=True)
        wait_for(lambda: reader.batch("assembly").settled and not reader.live_blocks("cluster"))
        running.time("report assembly -o", report)
        with chromium() as browser:
            page = browser.new_page(viewport={"width": 1240, "height": 1000}, device_scale_factor=1.5)
            page.goto(report.as_uri())
            page.locator("#picture").screenshot(path=options.image)


def _jobs():
    """Sleeps of mixed widths, of which a few fail."""
    rng = random.Random(3)
    for n in range(1, 261):
        ending = rng.choice(_FAILURES).format(n=n) if rng.random() < 0.04 else "true"
        command = f"sleep {rng.lognormvariate(1.6, 0.45):.1f}; {ending}"
        yield {"name": f"sample-{n}", "command": command, "cores": rng.choice((1, 1, 1, 2, 2, 4)), "time": 20}


if __name__ == "__main__":
    main()
