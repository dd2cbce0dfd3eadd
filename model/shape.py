"""What a job needs of a node, and which sites can give it. Jobs of one shape share a queue."""

import functools
from typing import Any, NamedTuple


class Shape(NamedTuple):
    """`cores`, `memory` and `gpus` are per node. Zero memory or time means that the job states none."""

    cores: int = 1
    memory: int = 0
    gpus: int = 0
    nodes: int = 1
    time: float = 0.0
    priority: int = 0
    sites: tuple[str, ...] = ()
    checkpoint: bool = False
    staged: bool = False
    alone: bool = False

    def __str__(self) -> str:
        """The form that the ledger stores, such as `cores=4 time=300`."""
        stated = {key: value for key, value in self._asdict().items() if value != self._field_defaults[key]}
        return " ".join(
            f"{key}={','.join(self.sites) if key == 'sites' else format(value, '.15g')}"
            for key, value in ({"cores": self.cores} | stated).items()
        )

    @property
    def whole_nodes(self) -> bool:
        """Whether no other job may share its nodes."""
        return self.alone or self.nodes > 1


@functools.lru_cache(maxsize=4096)
def parse_shape(text: str) -> Shape:
    fields: dict[str, Any] = {}
    for key, _, value in (pair.partition("=") for pair in text.split()):
        kind = type(Shape._field_defaults[key])
        fields[key] = tuple(value.split(",")) if kind is tuple else kind(float(value))
    return Shape(**fields)
