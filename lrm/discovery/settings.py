"""Suggests a first settings file from what the batch system reports, and checks settings against a queue's limits."""

import re
import shutil
from collections.abc import Iterator, Sequence
from functools import partial

import tomli_w

from ...config.errors import BadInput
from ...config.settings import parse_settings
from ...config.site import Site
from ...model.text import counted, format_duration
from ...remote.errors import SiteError
from ...remote.runner import LocalRunner, Runner
from ..commands import run_command
from ..registry import effective
from .queues import DESCRIBERS, WITH_LIMITS, QueueInfo

_PATIENCE = 30.0
_MOST_NODES = 16
_LONGEST = 24 * 3600
_MEMORY_SHARE = 0.95  # Many sites keep some of a node's memory for the system.
# These directives choose another queue, QOS or cluster, which may have other limits.
_ELSEWHERE = r"(?:^|\s)(?:-[pqM]|--partition|--qos|--clusters?)"
_LOCAL = '[sites.local]\nlrm = "local"\n'


def discover() -> tuple[str, list[str]]:
    """Returns the text of a pilotq.toml with one site, and notices for the user. This submits nothing."""
    notices: list[str] = []
    for command, describe in DESCRIBERS.items():
        if not shutil.which(command):
            continue
        try:
            text, remarks = settings_for(
                describe(partial(_ask, LocalRunner(Site("discover", command_timeout=_PATIENCE))))
            )
        except (SiteError, BadInput) as error:
            notices.append(f"{command} is installed, but its batch system was passed over: {error}")
        else:
            return text, notices + remarks
    return _LOCAL, [*notices, "no batch system answers here, so the one site is this machine"]


def settings_for(info: QueueInfo) -> tuple[str, list[str]]:
    """Returns the text of the settings for this queue, and notices. Raises BadInput if those settings are invalid."""
    kinds = {node: count for node, count in info.nodes.items() if node.cores and count}
    site: dict[str, object] = {
        "lrm": info.lrm,
        "queue": info.queue,
        "parallel_environment": info.parallel_environment,
    }
    notices = []
    if kinds:
        node = max(kinds, key=lambda kind: (kinds[kind], -kind.cores, -kind.gpus))
        alike = sum(count for kind, count in kinds.items() if all(a >= b for a, b in zip(kind, node, strict=True)))
        nodes, memory = min(alike, _MOST_NODES), int(node.mebibytes * _MEMORY_SHARE)
        site |= {"cores_per_node": node.cores, "memory_per_node": memory and f"{memory}M", "gpus_per_node": node.gpus}
        site["max_nodes"] = nodes
        if len(kinds) > 1:
            notices.append("the nodes differ; cores, memory and GPUs are those of the commonest kind")
        if node.gpus:
            notices.append("every block will ask for GPUs; remove gpus_per_node if your jobs need none")
        if alike > nodes:
            notices.append(f"max_nodes is a cautious {nodes}; there are {alike} such nodes")
    else:
        notices.append("the size of a node is unknown; set cores_per_node and memory_per_node")
    site["max_block_nodes"] = info.widest
    site["max_block_time"] = format_duration(min(info.seconds, _LONGEST)) if info.seconds else None
    if not info.seconds:
        notices.append("no time limit was found, so blocks last an hour at most; raise max_block_time for longer jobs")
    if others := [queue for queue in info.queues if queue != info.queue]:
        notices.append(f"other queues, each of which can be a site of its own: {', '.join(others)}")
    notices.append("set project if the cluster charges an account, and then run: pilotq check")
    text = tomli_w.dumps({"sites": {info.lrm: {key: value for key, value in site.items() if value}}})
    effective(parse_settings(text).sites[info.lrm])
    return text, notices


def exceeded_limits(site: Site, runner: Runner) -> Iterator[str]:
    """Yields a message for each setting that allows longer or wider blocks than the queue does.

    Submitting a small test block would not reveal these. Raises SiteError if the batch system can't be asked.
    """
    if site.lrm not in WITH_LIMITS or any(re.search(_ELSEWHERE, line) for line in site.directives):
        return
    info = WITH_LIMITS[site.lrm](partial(_ask, runner), site.queue or "")
    if site.queue not in (None, info.queue):
        return
    limit = f"and the queue {info.queue} allows"
    if site.max_block_time and 0 < info.seconds < site.max_block_time:
        yield f"max_block_time is {format_duration(site.max_block_time)}, {limit} {format_duration(info.seconds)}"
    if 0 < info.widest < site.widest_block:
        yield f"a block may have {counted(site.widest_block, 'node')}, {limit} {info.widest}; set max_block_nodes"


def _ask(runner: Runner, argv: Sequence[str]) -> str:
    outcome = run_command(runner, argv)
    if outcome.status:
        raise SiteError(outcome.words().splitlines()[0])
    return outcome.stdout
