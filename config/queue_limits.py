"""The limits that a batch system puts on a site's blocks, whatever the site's settings say."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ..model.records import SiteRecord
from ..model.shape import Shape
from ..model.text import counted, format_duration
from .digests import site_digest
from .jobs.fit import time_needed
from .site import Site

_KEPT_SECONDS = 6 * 3600.0
_BLOCKS_KEPT_SECONDS = 600.0  # The user's other batch jobs count against this limit too, so it changes often.


class QueueLimits(NamedTuple):
    """None means that there is no limit, or that none is known."""

    longest: int | None = None  # This and the next one are a block's seconds.
    shortest: int | None = None
    widest: int | None = None  # This and the next one are a block's nodes.
    narrowest: int | None = None
    nodes: int | None = None  # This counts the nodes of all blocks together.
    blocks: int | None = None
    plain: int | None = None  # If this is 1, a block has whole nodes, and neither a range of them nor of lengths.

    def broken_by(self, nodes: int, walltime: float | None) -> "QueueLimits":
        """Returns those of the limits that one such block breaks."""
        seconds = walltime or math.inf
        broken = {
            "longest": seconds > (self.longest or math.inf),
            "shortest": seconds < (self.shortest or 0),
            "widest": nodes > (self.widest or math.inf),
            "narrowest": nodes < (self.narrowest or 0),
            "nodes": nodes > (self.nodes or math.inf),
        }
        return QueueLimits(**{name: getattr(self, name) for name, is_broken in broken.items() if is_broken})

    @property
    def known(self) -> dict[str, int]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    def applied_to(self, site: Site) -> Site:
        """Returns the site with its settings brought within the limits, as far as a block remains possible."""
        if not self.known:
            return site
        step, granule = site.traits.time_step, site.node_granularity
        longest = min(
            filter(None, [site.max_block_time, self.longest and max(self.longest // step, 1) * step]), default=None
        )
        limited = replace(
            site,
            max_block_time=longest,
            min_block_time=max(site.min_block_time, self.shortest or 0),
            max_nodes=min(site.max_nodes, self.nodes or site.max_nodes),
            max_block_nodes=min(filter(None, [site.max_block_nodes, self.widest]), default=None),
            node_granularity=math.ceil((self.narrowest or 1) / granule) * granule,
            max_blocks=min(site.max_blocks, max(self.blocks, 1) if self.blocks is not None else site.max_blocks),
        )
        limited = replace(limited, shared_nodes=False, fill_gaps=False) if self.plain else limited
        return limited if limited.widest_block else site

    def objection(self, shape: Shape, site: Site) -> str | None:
        """Says why no block within the limits can hold a job that the site's own settings allow."""
        limited = self.applied_to(site)
        if shape.nodes > limited.widest_block:
            return f"the batch system allows {self}, and the job needs {shape.nodes} nodes"
        if (needed := time_needed(shape, limited)) > limited.longest_job:
            left = format_duration(limited.longest_job)
            return f"the batch system allows {self}, which leaves a job {left}, and it needs {format_duration(needed)}"
        return None

    def __str__(self) -> str:
        words = [
            self.longest and f"blocks of at most {format_duration(self.longest)}",
            self.shortest and f"blocks of at least {format_duration(self.shortest)}",
            self.widest and f"blocks of at most {counted(self.widest, 'node')}",
            self.narrowest and f"blocks of at least {counted(self.narrowest, 'node')}",
            self.nodes and f"{counted(self.nodes, 'node')} in all",
            self.blocks and f"{counted(self.blocks, 'block')} at a time",
            self.plain and "only blocks of whole nodes, with one size and one length",
            self.blocks == 0 and "no block beside your other batch jobs",
        ]
        return ", ".join(phrase for phrase in words if isinstance(phrase, str))


class LearnedLimits(NamedTuple):
    """The limits that blocks have run into. Each has its value, and the time at which it is tried again."""

    entries: Mapping[str, tuple[int, float]] = {}

    @classmethod
    def from_text(cls, text: str | None) -> "LearnedLimits":
        stored = json.loads(text or "{}")
        return cls({name: tuple(entry) for name, entry in stored.items() if name in QueueLimits._fields})

    def to_text(self) -> str | None:
        return json.dumps(self.entries, sort_keys=True) if self.entries else None

    def at(self, now: float) -> QueueLimits:
        return QueueLimits(**{name: value for name, (value, until) in self.entries.items() if now < until})

    def plus(self, limits: QueueLimits, now: float, seconds: float | None = None) -> "LearnedLimits":
        added = {
            name: (value, round(now + (seconds or (_BLOCKS_KEPT_SECONDS if name == "blocks" else _KEPT_SECONDS)), 3))
            for name, value in limits.known.items()
        }
        return LearnedLimits({name: entry for name, entry in self.entries.items() if now < entry[1]} | added)


def learned_limits(site: Site, record: SiteRecord) -> LearnedLimits:
    """A change of the site's settings makes pilotq forget the limits, as they may be those of another queue."""
    is_current = "limits" in record.fields and record.fields.get("limits_with") == site_digest(site)
    return LearnedLimits.from_text(record.fields["limits"] if is_current else None)
