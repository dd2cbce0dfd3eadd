"""Keeps track of what one agent offers, and of how much of that is free."""

from collections.abc import Iterable, Mapping, Sequence

from ...model.resources import Resources
from ...model.shape import Shape
from ..run import NO_DEVICES, Devices
from .pinning import Core, choose_cores


class NodeResources:
    def __init__(
        self,
        offered: Resources,
        gpus: Sequence[str] = (),
        cores: Iterable[Core] = (),
        gpu_nodes: Mapping[str, int] | None = None,
    ) -> None:
        """Jobs are pinned only if there are `cores`. `gpu_nodes` gives the NUMA node of each GPU that has one."""
        self.offered = self.free = offered
        self._free_gpus, self._gpu_nodes = list(gpus), gpu_nodes or {}
        self._free_cores = set(cores)
        self._core_of = {cpu: core for core in self._free_cores for cpu in core.cpus}

    def could_fit(self, shape: Shape) -> bool:
        """Says whether such a job fits once the node is empty."""
        return shape.resources.fits_in(self.offered)

    def fits(self, shape: Shape) -> int:
        """Returns how many such jobs fit now."""
        return shape.takes(self.offered).count_in(self.free)

    def has_room_for(self, shape: Shape) -> bool:
        return shape.takes(self.offered).fits_in(self.free)

    def take(self, shape: Shape) -> Devices:
        self.free = self.free.minus(shape.takes(self.offered))
        if not (self._free_cores or shape.resources.gpus):
            return NO_DEVICES
        gpus = tuple(self._free_gpus[: shape.resources.gpus])
        del self._free_gpus[: len(gpus)]
        # A job of several nodes has them to itself, and its launcher does the binding.
        near = [self._gpu_nodes[gpu] for gpu in gpus if gpu in self._gpu_nodes]
        cores = choose_cores(self._free_cores, shape.cores, near) if shape.nodes == 1 else []
        self._free_cores.difference_update(cores)
        return Devices(gpus, tuple(sorted(cpu for core in cores for cpu in core.cpus)))

    def give(self, shape: Shape, devices: Devices) -> None:
        self.free = self.free.plus(shape.takes(self.offered))
        self._free_gpus += devices.gpus
        self._free_cores.update(map(self._core_of.__getitem__, devices.cpus))
