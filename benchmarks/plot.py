"""Draws the comparisons with the peers.

python -m benchmarks > figures.jsonl && python -m benchmarks.plot figures.jsonl docs/images/speed.png
"""

import json
import sys

from matplotlib.figure import Figure

_NAMES = {"hyperqueue": "HyperQueue", "parsl": "Parsl", "dask": "Dask", "taskvine": "TaskVine"}
_PANELS = {
    "short_jobs": ("4,000 short jobs: jobs per second", lambda figure: figure),
    "calls": ("20,000 Python calls: calls per second", lambda figure: figure),
    "busy_slots": ("1,280 jobs of 1 s: % of slots idle (less is better)", lambda figure: 100 - figure),
    "chain": ("A chain of 500: ms per step (less is better)", lambda figure: figure),
}


def main(source, target):
    with open(source) as file:
        results = {row.pop("benchmark"): row for row in map(json.loads, file)}
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    for axes, (name, (title, shown)) in zip(figure.subplots(2, 2).flat, _PANELS.items(), strict=True):
        labels = [_NAMES.get(peer, peer) for peer in results[name]]
        colours = ["#2aa198" if label == "pilotq" else "#b8c0cc" for label in labels]
        bars = axes.barh(labels, [shown(value) for value in results[name].values()], color=colours)
        axes.bar_label(bars, fmt=lambda value: f"{value:,.0f}" if value > 100 else f"{value:.1f}", padding=3)
        axes.set_title(title, loc="left", fontsize=11)
        axes.set(xticks=[], xmargin=0.15, ylim=(5.5, -0.5))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(target, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
