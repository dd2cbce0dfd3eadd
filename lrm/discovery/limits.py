"""Asks a batch system what it allows a site's blocks."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from ...config.queue_limits import QueueLimits
from ...config.site import Site
from ...model.text import counted, format_duration
from ...remote.errors import SiteError
from ...remote.runner import Runner
from ..adapters.slurm import Slurm
from ..batch_system import BatchSystem, run_command
from ..limits import Limit, limit_named
from ..model import BlockRequest
from .info import Choice, Node, QueueInfo
from .queues import WITH_LIMITS

_OTHER_CLUSTER = r"(?:^|\s)(?:-M|--clusters?)"
_OTHER_QUEUE = r"(?:^|\s)(?:-q|--queue)"
_SHORT_LENGTHS = (60, 120, 300, 600, 900, 1800, 3600)


def ask(runner: Runner, argv: Sequence[str]) -> str:
    outcome = run_command(runner, argv)
    if outcome.status:
        raise SiteError(outcome.words().splitlines()[0])
    return outcome.stdout


def choice_of(site: Site, runner: Runner) -> Choice:
    if site.lrm != "slurm":
        return Choice(site.queue, site.project, context=site.context)
    chosen = Slurm(site).chosen
    return Choice(chosen("SBATCH_PARTITION"), chosen("SBATCH_ACCOUNT"), chosen("SBATCH_QOS"), runner.user())


def queue_limits(site: Site, runner: Runner) -> QueueLimits:
    """Returns the limits that the batch system states. It may have others, or not say."""
    if info := None if "," in (site.queue or "") else _queue_info(site, runner):
        limits = info.limits(Node(site.cores_per_node, site.node.memory >> 20, site.gpus_per_node))
        # No block can have more nodes than there are. Grid Engine and Kubernetes may put several on one host.
        existing = 0 if site.lrm in ("sge", "kubernetes") else info.nodes.total()
        return limits._replace(widest=min(filter(None, [limits.widest, existing]), default=None))
    return QueueLimits()


def shares_nodes(site: Site, runner: Runner) -> bool | None:
    """Says whether all the site's queues grant parts of nodes. Returns None if the batch system does not say."""
    sites = [replace(site, queue=name) for name in site.queue.split(",")] if site.queue else [site]
    answers = [info.shared if (info := _queue_info(one, runner)) else None for one in sites]
    return None if None in answers else all(answers)


def _queue_info(site: Site, runner: Runner) -> QueueInfo | None:
    elsewhere = _OTHER_CLUSTER if site.lrm == "slurm" else _OTHER_QUEUE
    if site.lrm in WITH_LIMITS and not any(re.search(elsewhere, line) for line in site.directives):
        with contextlib.suppress(SiteError):
            info = WITH_LIMITS[site.lrm](partial(ask, runner), choice := choice_of(site, runner))
            return info if choice.queue in (None, info.queue) else None
    return None


def exceeded_limits(site: Site, runner: Runner) -> Iterator[str]:
    """Yields each setting that allows blocks which the queue does not."""
    limits = queue_limits(site, runner)
    allows = f"and the queue {choice_of(site, runner).queue or 'that blocks go to'} allows"
    if site.max_block_time and limits.longest and limits.longest < site.max_block_time:
        yield f"max_block_time is {format_duration(site.max_block_time)}, {allows} {format_duration(limits.longest)}"
    if limits.longest and limits.longest < site.min_block_time:
        yield f"min_block_time is {format_duration(site.min_block_time)}, {allows} {format_duration(limits.longest)}"
    if limits.shortest and limits.shortest > site.min_block_time:
        yield f"a block may be short, {allows} none under {format_duration(limits.shortest)}; set min_block_time"
    if limits.widest and limits.widest < site.widest_block:
        yield f"a block may have {counted(site.widest_block, 'node')}, {allows} {limits.widest}; set max_block_nodes"
    if limits.narrowest and limits.narrowest > site.node_granularity:
        narrowest = counted(site.node_granularity, "node")
        yield f"a block may have {narrowest}, {allows} none under {limits.narrowest}; set node_granularity"
    if limits.nodes and limits.nodes < site.max_nodes:
        yield f"max_nodes is {site.max_nodes}, {allows} you {limits.nodes}"
    if limits.blocks and limits.blocks < min(site.max_blocks, site.max_nodes):
        yield f"max_blocks is {site.max_blocks}, {allows} you {counted(limits.blocks, 'job')}"


def refusals(site: Site, runner: Runner) -> Iterator[str]:
    """Tries the site's largest and smallest block without submitting them. Raises SiteError."""
    shortest = min(max(site.min_block_time, 60), site.max_block_time or 60)
    for nodes, seconds in dict.fromkeys([(site.widest_block, site.max_block_time), (site.node_granularity, shortest)]):
        if words := _refusal(site, runner, nodes, seconds):
            length = f" for {format_duration(seconds)}" if seconds else ""
            yield f"a block of {counted(nodes, 'node')}{length} would be refused: {words}"


def least_length(site: Site, runner: Runner) -> int | None:
    """Finds by trial a least walltime that no command states, as when a centre's submit filter sets it."""
    lengths = [seconds for seconds in _SHORT_LENGTHS if seconds <= (site.max_block_time or 0)]
    least = next((one for one in lengths if not _refusal(site, runner, site.node_granularity, one)), None)
    return least if least != _SHORT_LENGTHS[0] else None


def _refusal(site: Site, runner: Runner, nodes: int, seconds: float | None) -> str | None:
    words = BatchSystem(site, runner).try_out(BlockRequest("pilotq-trial", nodes, seconds))
    # That the user has too many jobs just now says nothing about the block.
    return None if words and limit_named(words, refused=True) is Limit.JOBS else words
