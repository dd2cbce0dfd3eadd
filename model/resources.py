"""What a job needs of a node, and what a node offers. All arithmetic on resources is here."""

from collections.abc import Mapping
from operator import add, le, sub
from typing import Any, NamedTuple

from .text import counted, format_size


class Resources(NamedTuple):
    """Amounts of resources. Each matches a job field NAME and a site setting NAME_per_node. Memory is in bytes."""

    cores: int = 0
    memory: int = 0
    gpus: int = 0

    @classmethod
    def read(cls, fields: Mapping[str, Any]) -> "Resources":
        """Picks the resources out of a job's fields or a ledger record. One that is absent counts as zero."""
        return cls._make(int(float(fields.get(name, 0))) for name in cls._fields)

    def plus(self, other: "Resources") -> "Resources":
        return Resources._make(map(add, self, other))

    def minus(self, other: "Resources") -> "Resources":
        return Resources._make(map(sub, self, other))

    def times(self, count: int) -> "Resources":
        return Resources._make(amount * count for amount in self)

    def divided(self, count: int) -> "Resources":
        return Resources._make(amount // count for amount in self)

    def fits_in(self, offered: "Resources") -> bool:
        return all(map(le, self, offered))

    def count_in(self, offered: "Resources") -> int:
        """Returns how many times these resources fit into `offered`."""
        return max(min(free // needed for needed, free in zip(self, offered, strict=True) if needed), 0)

    def short_in(self, offered: "Resources") -> str | None:
        """Returns the name of the first resource of which too little is offered."""
        amounts = zip(self._fields, self, offered, strict=True)
        return next((name for name, needed, free in amounts if needed > free), None)

    def in_words(self, name: str) -> str:
        """Returns the amount of one resource, such as `2 GPUs`."""
        amount = getattr(self, name)
        return counted(amount, _NOUNS[name]) if name in _NOUNS else format_size(amount)

    def as_setting(self, name: str) -> str:
        """Returns the amount of one resource as a settings file would give it."""
        amount = getattr(self, name)
        return str(amount) if name in _NOUNS else format_size(amount)


_NOUNS = {"cores": "core", "gpus": "GPU"}  # The other resources are sizes.
