"""The adapter for Grid Engine. It grants slots, and a parallel environment decides how they are spread over hosts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from defusedxml import ElementTree

from ...config.errors import BadInput
from ...config.site import Site
from ...remote.outcome import Outcome
from ..adapter import Adapter, Listed, Reserved, clock, last_match, stated, unreadable
from ..model import BlockRequest, BlockStatus

_EXPLAINING = re.compile(r"^(?:error reason +\d+|scheduling info): +(.*(?:\n[ \t]+.*)*)", re.M)


class GridEngine(Adapter):
    prefix = "#$"
    launchers = ("qrsh", "mpiexec", "ssh", "single")
    unsupported = ()
    gone = "does not exist"
    dying = "has deleted job|has registered the job|is already in deletion"
    reserved: ClassVar[Mapping[str, str]] = {
        r"-N\b": Reserved.NAMED,
        r"-pe\b": "pilotq sizes blocks; set parallel_environment and cores_per_node",
        r"-l\s+(?:\S*,)?h_rt=": Reserved.TIMED,
        r"-t\b|-sync\b|-r\s+y|-b\s+y": Reserved.ONCE,
        r"-[oe]\b": Reserved.LOGGED,
    }

    def effective(self) -> Site:
        """Blocks have one host unless the settings ask for more, as most parallel environments allow only one."""
        site = self.site
        if site.max_block_nodes is None and site.node_granularity == 1 and site.launcher in (None, "single"):
            return replace(site, max_block_nodes=1)
        return site

    def check(self) -> None:
        super().check()
        site = self.effective()
        if site.cores_per_node * site.widest_block > 1 and not site.parallel_environment:
            raise BadInput("a block of more than one slot needs parallel_environment; `qconf -spl` lists them")
        if site.gpus_per_node and not (site.queue or self.directive(r"-l\s+\S*(?i:gpu)")):
            raise BadInput('each Grid Engine names GPUs its own way; set queue, or directives such as "-l gpu=1"')

    def launcher(self, nodes: int) -> str:
        # Even the slots of a one-node block may be spread over several hosts.
        return self.site.launcher or ("qrsh" if self.site.parallel_environment else "single")

    def grants_parts(self) -> bool:
        return True

    def options(self, request: BlockRequest) -> list[list[str]]:
        site = self.site
        slots = str(request.nodes * site.cores_per_node)
        output = self.output(request)
        return stated(
            ("-N", request.id),
            ("-l h_rt=", clock(request.walltime)),
            ("-l exclusive=", site.exclusive and "true"),
            ("-q", site.queue),
            ("-P", site.project),
            ("-S", "/bin/bash"),
            ("-cwd", output != "/dev/null"),  # Grid Engine expands $ in the working directory's path too.
            ("-j", "y"),
            ("-o", output),
            ("-r", "n"),
            ("-notify", True),  # Grid Engine then sends USR2 as a warning before KILL.
            ("-w", not self.directive(r"-w\b") and "e"),  # This makes qsub refuse a block that can never run.
        ) + ([["-pe", site.parallel_environment, slots]] if site.parallel_environment else [])

    def submit_argv(self, request: BlockRequest) -> list[str]:
        return ["qsub", "-terse", *self.arguments(request), f"{request.id}.sh"]

    def trial_argv(self, request: BlockRequest) -> list[str]:
        return ["qsub", "-w", "v", *self.arguments(request)]

    def parse_id(self, stdout: str) -> str | None:
        return last_match(r'(?:Your job )?(\d+)(?: \(".*"\) has been submitted)?', stdout)

    def status_argv(self, blocks: Mapping[str, str | None], user: str) -> list[str]:
        # The states are named because a qstat defaults file may hide some of them.
        return ["qstat", "-xml", "-u", user, "-s", "prs"]

    def parse_status(self, outcome: Outcome) -> list[Listed]:
        try:
            root = ElementTree.fromstring(outcome.stdout)
        except (ElementTree.ParseError, ValueError):
            raise unreadable(outcome) from None
        rows = [
            [job.findtext(tag, "") for tag in ("JB_name", "JB_job_number", "state")] for job in root.iter("job_list")
        ]
        if outcome.status or root.tag != "job_info" or not all(map(all, rows)):
            raise unreadable(outcome)
        return [Listed(name, _status(lrm_id, letters)) for name, lrm_id, letters in rows]

    def cancel_argv(self, lrm_ids: Sequence[str]) -> list[str]:
        return ["qdel", *lrm_ids]

    def explain_argv(self, lrm_id: str) -> list[str]:
        return ["qstat", "-j", lrm_id]

    def parse_explanation(self, outcome: Outcome) -> str:
        return "; ".join(" ".join(text.split()) for text in _EXPLAINING.findall(outcome.stdout))


def _status(lrm_id: str, letters: str) -> BlockStatus:
    if "E" in letters:
        return BlockStatus(lrm_id, "stuck", f"error state ({letters})")
    if set(letters) & set("rtsST"):
        return BlockStatus(lrm_id, "running")
    if "h" in letters:
        return BlockStatus(lrm_id, "stuck", f"held ({letters})")
    return BlockStatus(lrm_id, "queued") if "q" in letters else BlockStatus(lrm_id, "unknown", f"state {letters}")
