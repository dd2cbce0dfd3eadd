"""Keeps track of what one agent offers, and of how much of that is free."""

import math
from collections.abc import Iterable, Mapping, Sequence

from ...model.resources import Resources, tidy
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
        self._gpu_left: dict[str, float] = dict.fromkeys(gpus, 1)  # This is the share of each device that is free.
        self._gpu_nodes = gpu_nodes or {}
        self._free_cores = set(cores)
        self._core_of = {cpu: core for core in self._free_cores for cpu in core.cpus}
        self.gpus, self.pins = list(gpus), bool(self._free_cores)
        self.is_part = False  # Its block has only part of the node.
        self.host = ""

    def could_fit(self, shape: Shape) -> bool:
        """Says whether such a job fits once the node is empty."""
        is_refused = (shape.alone and self.is_part) or shape.avoids(self.host)
        return shape.resources.fits_in(self.offered) and not is_refused

    def fits(self, shape: Shape) -> int:
        """Returns how many such jobs fit now."""
        count, gpus = shape.takes(self.offered).count_in(self.free), shape.resources.gpus
        if not gpus:
            return count
        shares = sum(math.floor(left / min(gpus, 1) + 1e-9) for left in self._gpu_left.values())
        return min(count, shares // math.ceil(gpus))

    def has_room_for(self, shape: Shape) -> bool:
        return self.fits(shape) > 0 if shape.resources.gpus else shape.takes(self.offered).fits_in(self.free)

    def take(self, shape: Shape) -> Devices:
        self.free = self.free.minus(shape.takes(self.offered))
        if not (self._free_cores or shape.resources.gpus):
            return NO_DEVICES
        # A share goes to the fullest device that has room, which keeps the others whole.
        share = min(shape.resources.gpus, 1)
        with_room = sorted(
            (gpu for gpu, left in self._gpu_left.items() if left >= share), key=self._gpu_left.__getitem__
        )
        self._change_gpus(gpus := tuple(with_room[: math.ceil(shape.resources.gpus)]), -share)
        # A job of several nodes has them to itself, and its launcher does the binding.
        near = [self._gpu_nodes[gpu] for gpu in gpus if gpu in self._gpu_nodes]
        cores = choose_cores(self._free_cores, shape.cores, near) if shape.nodes == 1 else []
        self._free_cores.difference_update(cores)
        return Devices(gpus, tuple(sorted(cpu for core in cores for cpu in core.cpus)))

    def give(self, shape: Shape, devices: Devices) -> None:
        self.free = self.free.plus(shape.takes(self.offered))
        if devices is not NO_DEVICES:
            self._change_gpus(devices.gpus, min(shape.resources.gpus, 1))
            self._free_cores.update(map(self._core_of.__getitem__, devices.cpus))

    def give_memory(self, memory: int) -> None:
        self.free = self.free._replace(memory=self.free.memory + memory)

    def _change_gpus(self, gpus: Iterable[str], share: float) -> None:
        for gpu in gpus:
            self._gpu_left[gpu] = tidy(self._gpu_left[gpu] + share)
