"""Digests that detect a change in a site's settings."""

import hashlib
import json
from typing import Any

from ..model.version import VERSION
from .site import SITE_KEYS, Site

# Changing one of these settings does not outdate existing blocks.
_PLANNING_KEYS = (
    *("max_nodes", "max_block_nodes", "node_granularity", "max_blocks", "spread", "overallocation", "min_work"),
    *("max_jobs", "max_node_hours", "idle_timeout", "replicate_after", "poll_interval", "command_timeout"),
    *("min_block_time", "min_poll_interval", "goal", "shared_nodes", "fill_gaps"),
)


def site_digest(site: Site) -> str:
    return _digest(site.to_json() | {"pools": None})  # Those of other projects are among them.


def block_digest(site: Site) -> str:
    """Returns a digest of the settings that a block is made with, and of the version of its agents."""
    keys = [key for key in SITE_KEYS if key not in _PLANNING_KEYS]
    return _digest({key: getattr(site, key) for key in (*keys, "submit_env")} | {"version": VERSION})


def _digest(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()[:12]
