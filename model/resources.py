"""What a job needs of a node, and what a node offers. All arithmetic on resources is here."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .text import counted, format_size

BUILT_IN = ("cores", "memory", "gpus")  # Each is a job field NAME, and a site setting NAME_per_node.
NAMED = "node."  # In shapes and in the ledger's records, a named resource has this before its name.

Amounts = tuple[tuple[str, float], ...]  # These are the amounts of named resources, sorted by name.

_DIGITS, _SLACK = 6, 1e-9  # Fractions are rounded, so that taking and giving back leaves no remainder.
_NOUNS = {"cores": "core", "gpus": "GPU"}


def amounts(by_name: Mapping[str, float]) -> Amounts:
    return tuple(sorted((name, tidy(amount)) for name, amount in by_name.items() if tidy(amount)))


def tidy(amount: float) -> float:
    """Rounds an amount, and makes a whole one an int."""
    return amount if type(amount) is int else int(whole) if (whole := round(amount, _DIGITS)) % 1 == 0 else whole


class Resources(NamedTuple):
    """Amounts of resources. Memory is in bytes. Less than one GPU is a share of a single device."""

    cores: int = 0
    memory: int = 0
    gpus: float = 0
    named: Amounts = ()

    @classmethod
    def read(cls, fields: Mapping[str, Any]) -> "Resources":
        """Picks the resources out of a shape's fields or a ledger record. One that is absent counts as zero."""
        cores, memory, gpus = (float(fields.get(name, 0)) for name in BUILT_IN)
        named = {key.removeprefix(NAMED): float(value) for key, value in fields.items() if key.startswith(NAMED)}
        return cls(int(cores), int(memory), tidy(gpus), amounts(named))

    def to_fields(self) -> dict[str, float]:
        return {name: self.amount(name) for name in BUILT_IN} | {NAMED + name: amount for name, amount in self.named}

    def amount(self, name: str) -> float:
        found: float = getattr(self, name) if name in BUILT_IN else dict(self.named).get(name, 0)
        return found

    def plus(self, other: "Resources") -> "Resources":
        return self._add(other, 1)

    def minus(self, other: "Resources") -> "Resources":
        return self._add(other, -1)

    def _add(self, other: "Resources", sign: int) -> "Resources":
        (cores, memory, gpus, named), (more_cores, more_memory, more_gpus, more_named) = self, other
        if more_named:
            named = amounts(dict(named) | {name: self.amount(name) + sign * amount for name, amount in more_named})
        gpus = tidy(gpus + sign * more_gpus) if more_gpus else gpus
        return Resources(cores + sign * more_cores, memory + sign * more_memory, gpus, named)

    def times(self, count: int) -> "Resources":
        named = self.named and amounts({name: amount * count for name, amount in self.named})
        return Resources(self.cores * count, self.memory * count, tidy(self.gpus * count), named)

    def divided(self, count: int) -> "Resources":
        named = self.named and amounts({name: amount / count for name, amount in self.named})
        return Resources(self.cores // count, self.memory // count, self.gpus // count, named)

    def fits_in(self, offered: "Resources") -> bool:
        fits = self.cores <= offered.cores and self.memory <= offered.memory and self.gpus <= offered.gpus
        return fits and (not self.named or self.short_in(offered) is None)

    def count_in(self, offered: "Resources") -> int:
        """Returns how many times these resources fit into `offered`."""
        counts = [math.floor(free / needed + _SLACK) for _, needed, free in self._beside(offered) if needed]
        if 0 < self.gpus < 1:  # A share can't be put together from what is left of several devices.
            devices, rest = divmod(offered.gpus, 1)
            counts.append(int(devices) * math.floor(1 / self.gpus + _SLACK) + math.floor(rest / self.gpus + _SLACK))
        return max(min(counts), 0)

    def short_in(self, offered: "Resources") -> str | None:
        """Returns the name of the first resource of which too little is offered."""
        return next((name for name, needed, free in self._beside(offered) if needed > free), None)

    def _beside(self, offered: "Resources") -> Iterator[tuple[str, float, float]]:
        yield from zip(BUILT_IN, self[:3], offered[:3], strict=True)
        for name, amount in self.named:
            yield name, amount, offered.amount(name)

    def in_words(self, name: str) -> str:
        """Returns the amount of one resource, such as `2 GPUs`."""
        if name in _NOUNS:
            return counted(self.amount(name), _NOUNS[name])
        return self.as_setting(name) + ("" if name in BUILT_IN else f" {name}")

    def as_setting(self, name: str) -> str:
        """Returns the amount of one resource as a settings file would give it."""
        return format_size(self.memory) if name == "memory" else str(self.amount(name))
