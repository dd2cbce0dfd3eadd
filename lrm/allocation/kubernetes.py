"""The pods of a block on Kubernetes. Its manifest sets the variables that describe them."""

from collections.abc import Mapping
from functools import cached_property

from .base import Allocation, read_count

JOB, PODS = "PILOTQ_POD_JOB", "PILOTQ_POD_COUNT"


class KubernetesAllocation(Allocation):
    lrm = "kubernetes"
    id_variable = JOB
    prefixes = (JOB, PODS)
    unprefixed = ("JOB_COMPLETION_INDEX",)

    @cached_property
    def slots(self) -> Mapping[str, int]:
        """The pods of an indexed Job have these host names."""
        return {f"{self.id}-{index}": 1 for index in range(read_count(self.environ.get(PODS)) or 1)}
