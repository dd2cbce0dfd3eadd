"""The ledger's counters, for Prometheus.

All are gauges, since even the totals can fall when a batch is forgotten or a lost agent returns.
"""

from collections.abc import Iterable, Iterator, Sequence

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ..client.inspect.status.dashboard import DashboardReader
from ..ledger.reader import Reader
from ..model.states import SiteHealth

_OF_BATCH = {
    "requeues": "Times that its jobs were requeued.",
    "core_seconds": "Core-seconds of its runs that are over.",
    "gpu_seconds": "GPU-seconds of its runs that are over.",
}
_OF_SITE = {
    "blocks": "Blocks that have not ended.",
    "nodes": "Nodes of the blocks that have started.",
    "nodes_queued": "Nodes of the blocks that wait in the batch system.",
    "agents": "Agents that take jobs.",
    "cores": "Cores that those agents offer.",
    "busy_cores": "Cores that run a job.",
}


def exposition(reader: Reader) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Ledger(reader))
    return generate_latest(registry)


class _Ledger(Collector):
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def collect(self) -> Iterator[GaugeMetricFamily]:
        dashboard = DashboardReader(self._reader).look()
        batches, sites = [progress.batch for progress in dashboard.batches], dashboard.sites.items()
        yield _gauge("scheduler_up", "1 while a scheduler is active.", [], [([], bool(self._reader.scheduler()))])
        yield _gauge("jobs", "Jobs of all batches.", ["state"], (([state], n) for state, n in dashboard.jobs.items()))
        counts = (([batch.name, state], count) for batch in batches for state, count in batch.counts.items())
        yield _gauge("batch_jobs", "Jobs of a batch.", ["batch", "state"], counts)
        paused = (([batch.name], bool(batch.paused)) for batch in batches)
        yield _gauge("batch_paused", "1 while it is paused.", ["batch"], paused)
        for name, text in _OF_BATCH.items():
            yield _gauge(f"batch_{name}", text, ["batch"], (([batch.name], batch.number(name)) for batch in batches))
        health = (([site], report["health"] == SiteHealth.OK) for site, report in sites)
        yield _gauge("site_up", "0 while it is broken, unreachable or needs a login.", ["site"], health)
        aside = (([site], len(report["nodes_aside"])) for site, report in sites)
        yield _gauge("site_nodes_aside", "Nodes that were set aside for failing every job.", ["site"], aside)
        for name, text in _OF_SITE.items():
            yield _gauge(f"site_{name}", text, ["site"], (([site], report[name]) for site, report in sites))


def _gauge(
    name: str, text: str, labels: list[str], samples: Iterable[tuple[Sequence[str], float]]
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"pilotq_{name}", text, labels=labels)
    for values, number in samples:
        family.add_metric(values, float(number))
    return family
