"""A job's shape, which decides where and when it can run. Each work queue is named after a shape."""

import functools
from typing import Any, NamedTuple

from .resources import BUILT_IN, NAMED, Amounts, Resources, amounts

_POOL = "pool."


class Shape(NamedTuple):
    """A job's requirements. `resources` are per node. Zero memory or time means that the job states none."""

    resources: Resources = Resources(cores=1)
    nodes: int = 1
    time: float = 0.0
    priority: int = 0
    sites: tuple[str, ...] = ()
    checkpoint: bool = False
    staged: bool = False  # It has inputs or outputs to copy.
    alone: bool = False  # It gets a node to itself, because it asked to, or agents have died while running it.
    once: bool = False  # It fails where another job would be requeued.
    project: int = 0  # It runs only at the sites of the project with this number.
    avoid: tuple[str, ...] = ()  # It never runs on the nodes with these short names.
    pools: Amounts = ()  # It uses so much of these resources, which all sites share.

    @classmethod
    def of(cls, **fields: Any) -> "Shape":
        """Builds a shape from keywords, which may include resources, as in `Shape.of(cores=4, time=300)`."""
        others = {name: value for name, value in fields.items() if name in cls._fields}
        pools = amounts({name.removeprefix(_POOL): value for name, value in fields.items() if name.startswith(_POOL)})
        return cls(Resources.read({"cores": 1} | fields), **{"pools": pools, **others})

    def __str__(self) -> str:
        """Returns the form that the ledger stores, such as `cores=4 time=300`."""
        fields: dict[str, Any] = self.resources.to_fields() | self._asdict()
        fields |= {_POOL + name: amount for name, amount in self.pools}
        return " ".join(
            f"{name}={','.join(fields[name]) if name in ('sites', 'avoid') else format(fields[name], '.15g')}"
            for name in (*_DEFAULTS, *(name for name in fields if "." in name))
            if fields[name] != _DEFAULTS.get(name)
        )

    @property
    def cores(self) -> int:
        return self.resources.cores

    @property
    def whole_nodes(self) -> bool:
        """Says whether no other job may share its nodes."""
        return self.alone or self.nodes > 1

    @property
    def precedence(self) -> tuple[Any, ...]:
        """Agents serve the queue with the greatest first: the higher priority, and then the wider job."""
        return self.priority, self.nodes, self.alone, self.resources.gpus, self.resources, self.time

    def avoids(self, host: str) -> bool:
        """`assign_peers` in sync.lua must agree with this."""
        return bool(self.avoid) and short_name(host) in self.avoid

    def takes(self, node: Resources) -> Resources:
        """Returns the resources that the job occupies on each node. `takes` in jobs.lua must agree with this."""
        if self.whole_nodes:
            return self.resources._replace(cores=max(node.cores, self.cores))
        return self.resources


def short_name(host: str) -> str:
    """An address has no shorter form."""
    return host if host.replace(".", "").isdecimal() else host.partition(".")[0].lower()


_DEFAULTS = dict.fromkeys(BUILT_IN, 0) | {name: Shape._field_defaults[name] for name in Shape._fields[1:-1]}


@functools.lru_cache(maxsize=4096)
def parse_shape(text: str) -> Shape:
    fields: dict[str, Any] = {}
    for name, _, value in (pair.partition("=") for pair in text.split()):
        kind = float if name == "gpus" or name.startswith((NAMED, _POOL)) else type(_DEFAULTS[name])
        fields[name] = tuple(value.split(",")) if kind is tuple else kind(float(value))
    return Shape.of(**fields)
