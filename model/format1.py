"""Reads what release 0.1.0 stored in another form than today's. That release never changes, so neither does this."""

import re

from .reasons import Reason, Why

# It stored only a reason's words. These are the ones that pilotq acts on.
_REASONS = {
    Why.OVER_MEMORY: "it was stopped for using more than its memory",
    Why.TIMED_OUT: "it was killed at its timeout",
    Why.PARENT_BATCH_UNSUCCESSFUL: "it runs after a job of batch (?P<batch>[^/,]+)",
    Why.PARENT_UNSUCCESSFUL: "it runs after (?P<batch>[^/,]+)",
    Why.AGENT_GAVE_UP: "its agent gave up",
    Why.LOG_UNWRITABLE: "its agent could not write",
}

# It did not store a site's traits with the site. Only these two differed from a batch system's.
SITE_TRAITS = {"local": {"one_machine": True}, "manual": {"submits_blocks": False}}

# It recorded a digest of these settings with each block, in this order, to notice when they change.
BLOCK_SETTINGS = (
    *("name", "lrm", "queue", "project", "directives", "exclusive", "parallel_environment", "setup", "env"),
    *("launcher", "python", "ssh", "address", "workdir", "scratch", "max_output", "cores_per_node"),
    *("memory_per_node", "gpus_per_node", "max_block_time", "reserve", "job_time", "lease", "orphan_timeout"),
)


def reason_from_words(text: str) -> Reason:
    for code, pattern in _REASONS.items():
        if found := re.match(pattern, text):
            return code(text=text, **found.groupdict())
    return Why.TEXT(text=text)
