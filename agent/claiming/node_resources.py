"""The cores, memory and GPUs of one agent, and how much of them is free."""

from collections.abc import Sequence

from ...model.shape import Shape


class NodeResources:
    def __init__(self, cores: int, memory: int, gpus: Sequence[str]) -> None:
        self.cores, self.memory, self.gpus = cores, memory, tuple(gpus)
        self._free_cores, self._free_memory, self._free_gpus = cores, memory, list(gpus)

    def copy(self) -> "NodeResources":
        other = NodeResources(self.cores, self.memory, self.gpus)
        other._free_cores, other._free_memory = self._free_cores, self._free_memory
        other._free_gpus = self._free_gpus.copy()
        return other

    def could_fit(self, shape: Shape) -> bool:
        """Whether such a job fits once the node is empty."""
        return shape.cores <= self.cores and shape.memory <= self.memory and shape.gpus <= len(self.gpus)

    def fits(self, shape: Shape) -> int:
        """How many such jobs fit now."""
        count = self._free_cores // self._cores_of(shape)
        if shape.memory:
            count = min(count, self._free_memory // shape.memory)
        return min(count, len(self._free_gpus) // shape.gpus) if shape.gpus else count

    def take(self, shape: Shape, count: int = 1) -> list[str]:
        """Returns the GPUs taken."""
        self._free_cores -= self._cores_of(shape) * count
        self._free_memory -= shape.memory * count
        gpus = self._free_gpus[: shape.gpus * count]
        del self._free_gpus[: len(gpus)]
        return gpus

    def give(self, shape: Shape, gpus: list[str]) -> None:
        self._free_cores += self._cores_of(shape)
        self._free_memory += shape.memory
        self._free_gpus += gpus

    def _cores_of(self, shape: Shape) -> int:
        return self.cores if shape.alone or shape.nodes > 1 else shape.cores
