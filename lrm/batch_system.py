"""One site's batch system. An adapter builds the commands and parses their output, and a runner runs them."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from ..config.contact import CONTACT_FILE, Contact
from ..config.site import Site
from ..model.resources import Resources
from ..remote.errors import SetupError, SiteError, SubmitRefused
from ..remote.outcome import NOT_FOUND, Outcome
from ..remote.runner import Runner
from .adapter import Adapter, Listed
from .advice import is_permanent_refusal
from .allocation.environment import block_environment, command_environment
from .model import BlockRequest, BlockStatus
from .registry import adapter_for
from .script import render

_TAIL_BYTES = 4000
_TAIL_LINES = 20


class BatchSystem:
    def __init__(self, site: Site, runner: Runner) -> None:
        self.site = site
        self.runner = runner
        self.adapter = adapter_for(site.lrm)(site)

    def walltime(self, seconds: float | None) -> int | None:
        """Returns the walltime that is really requested, which is rounded up to the batch system's granularity."""
        return self.adapter.rounded(seconds)

    def request(
        self,
        name: str,
        nodes: int,
        walltime: float | None,
        part: Resources | None,
        fewest: int | None,
        shortest: float | None,
    ) -> BlockRequest:
        """Returns the request with its lengths as the batch system will get them."""
        longest, least = self.walltime(walltime), self.walltime(shortest)
        return BlockRequest(
            name, nodes, longest, part, fewest, least if least and longest and least < longest else None
        )

    def script(self, request: BlockRequest) -> str:
        """Returns the batch script, without contacting the site or its batch system."""
        adapter = self.adapter
        if not self.site.workdir.startswith(("/", "~")):  # A remote site's relative workdir starts at the home folder.
            adapter = self._adapter_in(f"~/{self.site.workdir}")
        return render(adapter, replace(request, walltime=self.walltime(request.walltime)))

    def submit(self, request: BlockRequest) -> str:
        """Submits a block and returns its id.

        After a SiteError other than SubmitRefused the block may exist, so the caller must look for it by name.
        """
        request = replace(request, walltime=self.walltime(request.walltime))
        try:
            adapter = self._resolved()
            argv = adapter.for_request(request).submit_argv(request)
            script = render(adapter, request)
            self.runner.write(self._file(request.id, "sh"), script.encode(errors="surrogateescape"), 0o700)
        except SiteError as error:
            raise SubmitRefused(str(error), permanent=error.permanent) from error
        text = adapter.for_request(request).submit_input(request, script)
        stdin = None if text is None else text.encode(errors="surrogateescape")
        env = block_environment(os.environ, on_this_machine=adapter.one_machine)
        outcome = self.runner.run(argv, stdin, cwd=f"{self.site.workdir}/blocks", env=env)
        if lrm_id := adapter.parse_id(outcome.stdout):
            return lrm_id
        if not adapter.refused(outcome):
            raise SiteError(outcome.words() if outcome.status else f"{argv[0]} printed no job id: {outcome.words()}")
        with contextlib.suppress(SiteError):  # A failed clean-up must not hide the refusal.
            self.clean(request.id, keep_log=False)
        raise SubmitRefused(
            outcome.words(), permanent=outcome.status == NOT_FOUND or is_permanent_refusal(outcome.words())
        )

    def try_out(self, request: BlockRequest) -> str | None:
        """Asks whether such a block would be accepted, without submitting it. Returns the refusal, if there is one."""
        request = replace(request, walltime=self.walltime(request.walltime))
        if (argv := self.adapter.trial_argv(request)) is None:
            return None
        script = "\n".join(["#!/bin/bash", *self.adapter.header(request), "true", ""])
        outcome = run_command(self.runner, argv, script.encode(errors="surrogateescape"))
        return outcome.words() if self.adapter.refused(outcome) else None

    def status(self, blocks: Mapping[str, str | None]) -> dict[str, BlockStatus]:
        """Returns the status of each of these blocks that the batch system still lists. It runs one command."""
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

    def give_back(self, lrm_id: str, hosts: Sequence[str]) -> None:
        outcome = run_command(self.runner, self.adapter.give_back_argv(lrm_id, hosts))
        if outcome.status:
            raise SiteError(outcome.words())

    def write_contact(self, contact: Contact) -> None:
        """Puts the servers' addresses and passwords where the site's agents read them."""
        if not (store := self.adapter.contact_store()):
            self.runner.write(f"{self.site.workdir}/{CONTACT_FILE}", contact.dumps().encode())
        elif (outcome := run_command(self.runner, store.write_argv, contact.dumps().encode())).status:
            raise (SetupError if outcome.status == NOT_FOUND else SiteError)(outcome.words())

    def remove_contact(self) -> None:
        """Takes the passwords out of the batch system's keeping, if it has them."""
        if (store := self.adapter.contact_store()) and (outcome := run_command(self.runner, store.remove_argv)).status:
            raise SiteError(outcome.words())

    def explain(self, lrm_id: str) -> str:
        """Returns the batch system's details of why a block waits, if any. This is too slow to call at every poll."""
        argv = self.adapter.explain_argv(lrm_id)
        if argv is None:
            return ""
        outcome = run_command(self.runner, argv)
        return outcome.words() if outcome.status else self.adapter.parse_explanation(outcome)

    def log_path(self, block_id: str) -> str:
        return self._file(block_id, "log")

    def log_tail(self, block_id: str) -> str:
        """Returns the last lines of a block's output, or an empty string if it wrote none."""
        try:
            tail = self.runner.read(self.log_path(block_id), -_TAIL_BYTES)
        except FileNotFoundError:
            return ""
        runs = [(line, len(list(run))) for line, run in groupby(tail.decode(errors="replace").strip().splitlines())]
        return "\n".join(line if count == 1 else f"{line} (repeated)" for line, count in runs[-_TAIL_LINES:])

    def clean(self, block_id: str, keep_log: bool) -> None:
        """Deletes the files of a block that has ended."""
        kinds = ("sh", "pid") if keep_log else ("sh", "pid", "log")
        self.runner.remove(*(self._file(block_id, kind) for kind in kinds))

    def _file(self, block_id: str, kind: str) -> str:
        return f"{self.site.workdir}/blocks/{block_id}.{kind}"

    def _resolved(self) -> Adapter:
        """Returns the adapter with an absolute workdir, because `~` may be another folder on a compute node."""
        return self._adapter_in(self.runner.path(self.site.workdir))

    def _adapter_in(self, workdir: str) -> Adapter:
        return replace(self.adapter, site=replace(self.site, workdir=workdir))


def match_blocks(blocks: Mapping[str, str | None], listing: Sequence[Listed]) -> dict[str, BlockStatus]:
    """Finds each block in the listing by name. If jobs share a name, it prefers the known id, and then a live job."""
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


def run_command(runner: Runner, argv: Sequence[str], stdin: bytes | None = None) -> Outcome:
    """Runs the command as if from outside any allocation."""
    return runner.run(argv, stdin, env=command_environment(os.environ))
