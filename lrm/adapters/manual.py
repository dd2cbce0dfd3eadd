"""The adapter for a site where the user starts the agents, so there is nothing to submit, list or cancel."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...config.site import ANY_CORES
from ...remote.errors import SubmitRefused
from ...remote.outcome import Outcome
from ..adapter import Adapter, Listed
from ..model import BlockRequest


class Manual(Adapter):
    unsupported = ("queue", "project", "directives", "exclusive", "parallel_environment", "setup", "launcher")
    one_machine = True
    submits_blocks = False

    def defaults(self) -> dict[str, Any]:
        # Its agents offer whatever they were granted, so no job is refused beforehand.
        return {"max_block_time": None, "cores_per_node": ANY_CORES, "max_nodes": 65536}

    def options(self, request: BlockRequest) -> list[list[str]]:
        return []

    def submit_argv(self, request: BlockRequest) -> list[str]:
        raise SubmitRefused(f"a manual site gets no blocks; run `pilotq agent --site {self.site.name}` on its nodes")

    def parse_id(self, stdout: str) -> str | None:
        return None

    def status_argv(self, blocks: Mapping[str, str | None], user: str) -> list[str]:
        return ["true"]

    def parse_status(self, outcome: Outcome) -> list[Listed]:
        return []

    def cancel_argv(self, lrm_ids: Sequence[str]) -> list[str]:
        return ["true"]
