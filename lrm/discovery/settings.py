"""Suggests a first settings file from what the batch system reports."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from functools import partial
from typing import Any

import tomli_w

from ...config.errors import BadInput, unknown
from ...config.settings import parse_settings
from ...config.site import MOST_SMALL_BLOCKS, Site
from ...model.text import format_duration
from ...remote.errors import SiteError
from ...remote.runner import LocalRunner, Runner
from ..real_commands import without_shims
from ..registry import adapter_for, effective
from .info import Choice, Node, QueueInfo
from .limits import ask, choice_of, least_length, refusals
from .queues import DESCRIBERS

_PATIENCE = 30.0
_MOST_NODES = 16
_LONGEST = 24 * 3600
_MEMORY_SHARE = 0.95  # Many sites keep some of a node's memory for the system.
_LEAVING_SECONDS = 5  # After its jobs have saved, an agent needs this long to hand them back.
_WHOLE = ("shared_nodes", False)
_LOCAL = '[sites.local]\nlrm = "local"\n'


def discover(queue: str | None = None) -> tuple[str, list[str]]:
    """Returns the text of a pilotq.toml with one site, and notices for the user. This submits nothing."""
    notices: list[str] = []
    runner = LocalRunner(Site("discover", command_timeout=_PATIENCE))
    # Whoever has started Flux, even inside another system's allocation, means to use it.
    for command in sorted(DESCRIBERS, key=lambda command: not (command == "flux" and "FLUX_URI" in os.environ)):
        if not shutil.which(command, path=without_shims(os.environ).get("PATH")):
            continue
        choice = choice_of(effective(Site("slurm", "slurm", queue)), runner) if command == "sinfo" else Choice(queue)
        try:
            info = DESCRIBERS[command](partial(ask, runner), choice)
            text, remarks = settings_for(info, runner)
        except (SiteError, BadInput) as error:
            notices.append(f"{command} is installed, but its batch system was passed over: {error}")
        else:
            if choice.queue not in (None, info.queue):
                raise unknown("queue", choice.queue or "", info.queues)
            return text, notices + remarks
    if queue:
        raise BadInput("; ".join([*notices, f"no batch system answers here, so there is no queue {queue!r}"]))
    return _LOCAL, [*notices, "no batch system answers here, so the one site is this machine"]


def settings_for(info: QueueInfo, runner: Runner | None = None) -> tuple[str, list[str]]:
    """With a runner, the settings' blocks are tried too. Raises BadInput if the queue makes no settings that load."""
    kinds = {node: count for node, count in info.nodes.items() if node.cores and count}
    common = max(kinds, key=lambda kind: (kinds[kind], -kind.cores, -kind.gpus), default=Node(0))
    alike = sum(count for kind, count in kinds.items() if all(a >= b for a, b in zip(kind[:3], common, strict=False)))
    node = _allowed_part(common, info)
    limits = info.limits(node)
    nodes = max(min(alike, _MOST_NODES, limits.nodes or alike), limits.narrowest or 0)
    directives = [info.qos and f"--qos={info.qos}", node.threads > 1 and "--threads-per-core=1"]
    table: dict[str, Any] = {
        "lrm": info.lrm,
        **info.own_settings,
        "queue": info.queue,
        "project": info.project if info.project != info.default_project else None,
        "parallel_environment": info.parallel_environment,
        "directives": [line for line in directives if line],
        "cores_per_node": node.cores,
        "memory_per_node": node.mebibytes and f"{node.mebibytes}M",
        "gpus_per_node": node.gpus,
        "max_nodes": nodes,
        "max_block_nodes": limits.widest,
        "node_granularity": limits.narrowest,
        "max_blocks": limits.blocks
        if (limits.blocks or 0) < (MOST_SMALL_BLOCKS if info.shared else Site.max_blocks)
        else None,
        "max_block_time": limits.longest and format_duration(min(limits.longest, _LONGEST)),
        "min_block_time": limits.shortest and format_duration(limits.shortest),
        "grace": info.grace - _LEAVING_SECONDS > Site.grace and format_duration(info.grace - _LEAVING_SECONDS),
    }
    table["shared_nodes"] = info.shared
    site, notices = _site_of(table), [*_notices(info, node, len(kinds), alike, nodes)]
    with contextlib.suppress(SiteError):
        if runner and not limits.shortest and (least := least_length(site, runner)):
            table["min_block_time"] = format_duration(least)
        notices += refusals(_site_of(table), runner) if runner else ()
    return _text_of(table), [*notices, "to try these settings, run: pilotq check"]


def _allowed_part(node: Node, info: QueueInfo) -> Node:
    """Returns as much of a node as one block may have. Memory shrinks with the cores, so as not to keep others out."""

    def most(name: str, amount: int) -> int:
        return min(limits.get(name, amount) for limits in ({}, info.most_per_node, info.most_per_job, info.most_in_all))

    cores = node.cores and max(most("cpu", node.cores * node.threads) // node.threads, 1)
    memory = int(node.mebibytes * _MEMORY_SHARE * cores / (node.cores or 1))
    memory = min(memory, info.mebibytes_per_cpu * cores or memory)
    return Node(cores, most("mem", memory), most("gres/gpu", node.gpus), node.threads)


def _notices(info: QueueInfo, node: Node, kinds: int, alike: int, nodes: int) -> Iterator[str]:
    yield from info.notices
    if not kinds:
        yield "the size of a node is unknown; set cores_per_node and memory_per_node"
    if kinds > 1:
        yield "the nodes differ; cores, memory and GPUs are those of the commonest kind"
    if node.gpus:
        yield "every block will ask for GPUs; remove gpus_per_node if your jobs need none"
    if alike > nodes == _MOST_NODES:
        yield f"max_nodes is a cautious {nodes}; there are {alike} such nodes"
    if not info.seconds:
        yield "no time limit was found, so blocks last an hour at most; raise max_block_time for longer jobs"
    if others := [queue for queue in info.queues if queue != info.queue]:
        yield f"other queues (see --queue), each of which can be a site of its own: {', '.join(others)}"
    if info.other_projects:
        yield f"blocks are charged to {info.project}; your other projects are {', '.join(info.other_projects)}"
    elif not info.project and "project" not in adapter_for(info.lrm).unsupported:
        yield "set project if the cluster charges an account"


def _text_of(table: dict[str, Any]) -> str:
    return tomli_w.dumps(
        {"sites": {table["lrm"]: {key: value for key, value in table.items() if value or (key, value) == _WHOLE}}}
    )


def _site_of(table: dict[str, Any]) -> Site:
    return effective(parse_settings(_text_of(table)).sites[table["lrm"]])
