"""Sums up a site for the dashboards. It does no I/O."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ....config.jobs.fit import eligible
from ....config.site import ANY_GPUS, Site
from ....model.records import BlockRecord, Snapshot
from ....model.states import NOT_STARTED, SiteHealth
from ....model.text import counted

NO_AGENT = "no agent"


class InUse(NamedTuple):
    busy: float
    total: float

    def __str__(self) -> str:
        return " of ".join(f"{round(amount, 2):,.10g}" for amount in self)


class SiteStatus(NamedTuple):
    health: str  # This is a SiteHealth, or NO_AGENT.
    note: str | None
    cores: InUse
    gpus: InUse | None


def site_status(
    site: Site, report: Mapping[str, Any], blocks: Sequence[BlockRecord], snapshot: Snapshot, sites: Collection[Site]
) -> SiteStatus:
    """`report` is the site's from `site_reports`, and `blocks` are its live ones."""
    capacity = snapshot.sites[site.name]
    with_agents = [block for block in blocks if block.count("agents")]
    busy_gpus = sum(
        group.running.get(site.name, 0) * group.shape.resources.gpus * group.shape.nodes for group in snapshot.groups
    )
    cores = in_use(report["busy_cores"], capacity.offered.cores, sum(block.held("cores") for block in with_agents))
    gpus = in_use(busy_gpus, capacity.offered.gpus, sum(block.held("gpus") for block in with_agents))
    work = sum(
        group.ready + group.queued.get(site.name, 0)
        for group in snapshot.groups
        if not group.paused and site.name in eligible(group.shape, sites)
    )
    unserved = report["health"] == SiteHealth.OK and work and not with_agents
    outlook = "max_node_hours is spent" if report.get("out_of_hours") else _outlook(site, blocks)
    return SiteStatus(
        NO_AGENT if unserved else report["health"],
        f"{counted(work, 'job')} could run here; {outlook}" if unserved else None,
        cores,
        gpus if gpus.total or 0 < site.gpus_per_node < ANY_GPUS else None,
    )


def in_use(counted_busy: float, offered: float, held: float) -> InUse:
    """Reconciles the ledger's counters, by which more can seem busy than there is.

    Agents that take no more jobs offer nothing, though their nodes are still `held`. And a job that has ended counts
    as running until its result and outputs are in, while the next job already has its cores.
    """
    busy = min(counted_busy, max(offered, held))
    return InUse(busy, max(offered, busy))


def _outlook(site: Site, blocks: Sequence[BlockRecord]) -> str:
    if asked := sum(block.state in NOT_STARTED for block in blocks):
        return f"waiting for {counted(asked, 'block')} to start"
    if site.traits.submits_blocks:
        return "no block is queued"
    return f"start one: pilotq agent --site {site.name}"
