"""Reads the data that release 0.1.0 stored in an older form. That form is fixed, so this module must not change."""

import re

from .reasons import Reason, Why

# Release 0.1.0 stored a reason as text, with no code. These patterns find the reasons that pilotq acts on.
_REASONS = {
    Why.OVER_MEMORY: "it was stopped for using more than its memory",
    Why.TIMED_OUT: "it was killed at its timeout",
    Why.PARENT_BATCH_UNSUCCESSFUL: "it runs after a job of batch (?P<batch>[^/,]+)",
    Why.PARENT_UNSUCCESSFUL: "it runs after (?P<batch>[^/,]+)",
    Why.AGENT_GAVE_UP: "its agent gave up",
    Why.LOG_UNWRITABLE: "its agent could not write",
    Why.MAX_FAILS: "its failures reached --max-fails",
}

# Release 0.1.0 did not store a site's traits. Only these two kinds of site differ from the defaults.
SITE_TRAITS = {"local": {"one_machine": True}, "manual": {"submits_blocks": False}}


def reason_from_words(text: str) -> Reason:
    for code, pattern in _REASONS.items():
        if found := re.match(pattern, text):
            return code(text=text, **found.groupdict())
    return Why.TEXT(text=text)
