"""The shim of sinfo. Each site is a partition, and the default partition stands for them all."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ...batch_scripts.directives.getopt import Options
from ...config.site import Site
from .backend import Backend
from .columns import Fields, lines
from .errors import Refusal, supported
from .job import CLUSTER, PARTITION, clock

_OPTIONS = Options("""
    all/a clusters/M= dead/d exact/e federation format/o= Format/O= future/F hide iterate/i= json? list-reasons/R local
    long/l noconvert Node/N nodes/n= noheader/h partition/p= reservation/T responding/r sort/S= states/t= summarize/s
    verbose/v yaml?
""")
_SUPPORTED = "all clusters exact federation format Format hide local noconvert noheader partition responding"


class Partition(NamedTuple):
    name: str
    nodes: int
    cores: int
    memory: int
    gpus: int
    time_limit: float | None

    @property
    def is_default(self) -> bool:
        return self.name == PARTITION


_FIELDS = Fields[Partition](
    {
        "partition P": ("PARTITION", lambda one: one.name + "*" * one.is_default),
        "partitionname R": ("PARTITION", lambda one: one.name),
        "available a": ("AVAIL", lambda _: "up"),
        "time l": ("TIMELIMIT", lambda one: clock(one.time_limit, short=True) if one.time_limit else "infinite"),
        "nodes D": ("NODES", lambda one: one.nodes),
        "cpus c": ("CPUS", lambda one: one.cores),
        "memory m": ("MEMORY", lambda one: one.memory >> 20),
        "gres G": ("GRES", lambda one: f"gpu:{one.gpus}" if one.gpus else "(null)"),
        "features f": ("AVAIL_FEATURES", lambda _: "(null)"),
        "statecompact t": ("STATE", lambda _: "n/a"),
        "statelong T": ("STATE", lambda _: "n/a"),
        "nodelist N": ("NODELIST", lambda _: ""),
        "cluster V": ("CLUSTER", lambda _: CLUSTER),
    }
)


def partitions(backend: Backend) -> list[Partition]:
    sites = backend.sites()
    each = [_partition(name, [site]) for name, site in sites.items() if name != PARTITION]
    return [_partition(PARTITION, sites.values()), *each]


def _partition(name: str, sites: Collection[Site]) -> Partition:
    nodes = sum(1 if site.traits.one_machine else site.max_nodes for site in sites)
    cores, memory, gpus = (max(getattr(site.node, key) for site in sites) for key in ("cores", "memory", "gpus"))
    longest = max(site.longest_job for site in sites)
    return Partition(name, nodes, cores, memory, gpus, None if longest == math.inf else longest // 60 * 60)


def sinfo(arguments: Sequence[str], backend: Backend) -> Iterator[str]:
    options, others = _OPTIONS.parse(arguments, mixed=True)
    if others:
        raise Refusal(f"Unrecognized option: {others[0][:40]}")
    given = supported(options, _SUPPORTED)
    if "Format" in given:
        columns = _FIELDS.long_format(given["Format"])
    else:
        columns = _FIELDS.short_format(given.get("format", "%9P %.5a %.10l %.6D %.6t %N"))
    shown = [one for one in partitions(backend) if one.name in given.get("partition", one.name).split(",")]
    return lines(columns, shown, header="noheader" not in given)
