"""One site's batch system: an adapter says what to run and reads the answers, and a runner runs it."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from ..config.site import Site
from ..remote.errors import SetupError, SiteError
from ..remote.outcome import NOT_FOUND
from ..remote.runner import Runner
from .adapter import Adapter, Listed
from .advice import is_permanent_refusal
from .commands import run_command
from .errors import SubmitRefused
from .model import BlockRequest, BlockStatus
from .registry import adapter_for
from .script import render

__all__ = ["BatchSystem", "BlockRequest", "BlockStatus"]

_TAIL_BYTES = 4000
_TAIL_LINES = 20


class BatchSystem:
    def __init__(self, site: Site, runner: Runner) -> None:
        self.site = site
        self.runner = runner
        self.adapter = adapter_for(site.lrm)(site)

    def walltime(self, seconds: float | None) -> int | None:
        """The length that is really asked for: rounded up to what the batch system counts in."""
        return self.adapter.rounded(seconds)

    def script(self, request: BlockRequest) -> str:
        """The batch script. This touches neither the site nor its batch system."""
        adapter = self.adapter
        if not self.site.workdir.startswith(("/", "~")):  # on a remote site, where it starts at the home folder
            adapter = self._adapter_in(f"~/{self.site.workdir}")
        return render(adapter, replace(request, walltime=self.walltime(request.walltime)))

    def submit(self, request: BlockRequest) -> str:
        """The new block's id. After a SiteError that is no SubmitRefused, the block may exist: look for its name."""
        request = replace(request, walltime=self.walltime(request.walltime))
        try:
            adapter = self._resolved()
            argv = adapter.submit_argv(request)
            script = render(adapter, request)
            self.runner.write(self._file(request.id, "sh"), script.encode(errors="surrogateescape"), 0o700)
        except SiteError as error:
            raise SubmitRefused(str(error), permanent=error.permanent) from error
        text = adapter.submit_input(request, script)
        stdin = None if text is None else text.encode(errors="surrogateescape")
        outcome = run_command(self.runner, argv, stdin, cwd=f"{self.site.workdir}/blocks")
        if lrm_id := adapter.parse_id(outcome.stdout):
            return lrm_id
        if not adapter.refused(outcome):
            raise SiteError(outcome.words() if outcome.status else f"{argv[0]} printed no job id: {outcome.words()}")
        with contextlib.suppress(SiteError):  # the refusal matters more
            self.clean(request.id, keep_log=False)
        raise SubmitRefused(
            outcome.words(), permanent=outcome.status == NOT_FOUND or is_permanent_refusal(outcome.words())
        )

    def status(self, blocks: Mapping[str, str | None]) -> dict[str, BlockStatus]:
        """The state of those blocks that the batch system still lists, from one call."""
        if not blocks:
            return {}
        adapter = self._resolved()
        outcome = run_command(self.runner, adapter.status_argv(blocks, self.runner.user()))
        if outcome.status == NOT_FOUND:
            raise SetupError(outcome.words())
        return match_blocks(blocks, adapter.parse_status(outcome))

    def cancel(self, lrm_ids: Iterable[str]) -> None:
        if ids := list(lrm_ids):
            outcome = run_command(self.runner, self.adapter.cancel_argv(ids))
            if not self.adapter.cancelled(outcome):
                raise SiteError(outcome.words())

    def explain(self, lrm_id: str) -> str:
        """What more the batch system can say of a block; empty if nothing. Too costly for every poll."""
        argv = self.adapter.explain_argv(lrm_id)
        if argv is None:
            return ""
        outcome = run_command(self.runner, argv)
        return outcome.words() if outcome.status else self.adapter.parse_explanation(outcome)

    def log_path(self, block_id: str) -> str:
        return self._file(block_id, "log")

    def log_tail(self, block_id: str) -> str:
        """The last lines of a block's output; empty if it wrote none."""
        try:
            tail = self.runner.read(self.log_path(block_id), -_TAIL_BYTES)
        except FileNotFoundError:
            return ""
        runs = [(line, len(list(run))) for line, run in groupby(tail.decode(errors="replace").strip().splitlines())]
        return "\n".join(line if count == 1 else f"{line} (repeated)" for line, count in runs[-_TAIL_LINES:])

    def clean(self, block_id: str, keep_log: bool) -> None:
        """Delete the files of a block that has ended."""
        kinds = ("sh", "pid") if keep_log else ("sh", "pid", "log")
        self.runner.remove(*(self._file(block_id, kind) for kind in kinds))

    def _file(self, block_id: str, kind: str) -> str:
        return f"{self.site.workdir}/blocks/{block_id}.{kind}"

    def _resolved(self) -> Adapter:
        """A compute node may have another idea of `~` than the login node has."""
        return self._adapter_in(self.runner.path(self.site.workdir))

    def _adapter_in(self, workdir: str) -> Adapter:
        return replace(self.adapter, site=replace(self.site, workdir=workdir))


def match_blocks(blocks: Mapping[str, str | None], listing: Sequence[Listed]) -> dict[str, BlockStatus]:
    """Each block's entry, by name. Among namesakes the known id wins, and then one that is alive."""
    named: dict[str, list[BlockStatus]] = {}
    for name, status in listing:
        named.setdefault(name, []).append(status)
    # Some systems cut names short or show none. Ids are recycled, so a job with a different name is never ours.
    by_id = {entry.status.lrm_id: entry for entry in listing}
    found = {}
    for name, lrm_id in blocks.items():
        if name in named:
            found[name] = min(named[name], key=lambda status: (status.lrm_id != lrm_id, status.state == "ended"))
        elif lrm_id in by_id and name.startswith(by_id[lrm_id].name):
            found[name] = by_id[lrm_id].status
    return found
