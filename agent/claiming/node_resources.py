"""Keeps track of what one agent offers, and of how much of that is free."""

from collections.abc import Sequence

from ...model.resources import Resources
from ...model.shape import Shape


class NodeResources:
    def __init__(self, offered: Resources, devices: Sequence[str] = ()) -> None:
        """`devices` names the GPUs."""
        self.offered = self.free = offered
        self._free_devices = list(devices)

    def could_fit(self, shape: Shape) -> bool:
        """Says whether such a job fits once the node is empty."""
        return shape.resources.fits_in(self.offered)

    def fits(self, shape: Shape) -> int:
        """Returns how many such jobs fit now."""
        return shape.takes(self.offered).count_in(self.free)

    def take(self, shape: Shape) -> list[str]:
        """Returns the GPUs that the job gets."""
        self.free = self.free.minus(shape.takes(self.offered))
        devices = self._free_devices[: shape.resources.gpus]
        del self._free_devices[: len(devices)]
        return devices

    def give(self, shape: Shape, devices: list[str]) -> None:
        self.free = self.free.plus(shape.takes(self.offered))
        self._free_devices += devices
