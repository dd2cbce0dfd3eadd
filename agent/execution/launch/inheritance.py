"""Decides which of its submitter's process attributes a job gets. docs/reference/jobs.md lists them."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ....config.attributes import limit_number


class Attributes(NamedTuple):
    umask: int
    cpus: tuple[int, ...]  # If this is empty, the job has the agent's CPUs.
    limits: list[tuple[int, int, int]]  # Only those are listed that differ from the agent's.
    niceness: int  # This is added to the agent's.


class Inheritance(NamedTuple):
    own: Mapping[str, Any]  # These are the agent's attributes at its start.
    same_machine: bool  # If so, a job is like a child of its submitter's shell.
    passed_limits: Collection[str]  # The batch system would pass on the soft values of these.

    def attributes(self, submitter: Mapping[str, Any]) -> Attributes:
        """A job that was published as a message, or stored by the first release, has no attributes of its own."""
        own, limits = self.own, []
        for name, (soft, hard) in submitter.get("limits", {}).items():
            if name in own["limits"] and (self.same_machine or name in self.passed_limits):
                ceiling = own["limits"][name][1]  # Only root can raise a hard limit.
                hard = _lower(hard, ceiling) if self.same_machine else ceiling
                if (pair := [_lower(soft, hard), hard]) != own["limits"][name]:
                    limits.append((limit_number(name), pair[0], pair[1]))
        umask = submitter.get("umask", own["umask"])
        if not self.same_machine:
            return Attributes(umask, (), limits, 0)
        niceness = max(submitter.get("nice", own["nice"]) - own["nice"], 0)
        return Attributes(umask, tuple(submitter.get("cpus", ())), limits, niceness)


def _lower(one: int, other: int) -> int:
    return min(one, other, key=lambda limit: math.inf if limit < 0 else limit)
