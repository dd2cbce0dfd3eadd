"""The executor class that Snakemake calls."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.jobs import JobExecutorInterface
from snakemake_interface_executor_plugins.settings import SharedFSUsage

import pilotq
from pilotq.model.states import JobState

from .direct import direct_command
from .outputs import NFS_CACHE_SECONDS, are_visible, kept_outputs
from .resources import job_fields

if TYPE_CHECKING:
    from pilotq.model.records import JobRecord

_LOGS = Path(".snakemake", "pilotq_logs")
_REST_SECONDS = 0.05
_FIRST_EXPLANATION_SECONDS, _LONGEST_EXPLANATION_SECONDS = 15.0, 900.0


class Executor(RemoteExecutor):
    def __post_init__(self) -> None:
        from .steps import Steps  # This import is late, so that it doesn't slow down other runs of Snakemake.

        if self.workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError("pilotq does not support --immediate-submit; leave Snakemake running")
        try:
            with contextlib.chdir(self.executor_settings.started_in):
                self._steps = Steps(self.executor_settings.config, lambda text: self.logger.info(f"pilotq: {text}"))
        except pilotq.PilotqError as error:
            raise WorkflowError(f"pilotq: {error}") from None
        self._ended: dict[str, JobRecord] = {}  # A job may end before Snakemake has recorded its submission.
        self._done_at: dict[str, float] = {}
        self._moved, self._patience = time.monotonic(), _FIRST_EXPLANATION_SECONDS
        self.logger.info(f"pilotq: the steps go into the batch {self._steps.batch}")

    def run_jobs(self, jobs: list[JobExecutorInterface]) -> None:
        for job in jobs:
            self.run_job_pre(job)
        try:
            self._submit(jobs)
        except pilotq.BadInput:
            # Only the steps that are at fault should fail.
            for job in jobs:
                self.run_job(job)

    def run_job(self, job: JobExecutorInterface) -> None:
        try:
            self._submit([job])
        except pilotq.BadInput as error:
            self.report_job_error(SubmittedJobInfo(job), msg=f"pilotq refused it: {error}. ")

    def get_job_args(self, job: JobExecutorInterface) -> str:
        # Without --cores, Snakemake on the node would use all of the node's cores, which other jobs share.
        own_cores = f" --cores {max(job.threads, 1)}" if job.is_group() or self.cores == "all" else ""
        return f"{super().get_job_args(job)}{own_cores}"

    async def check_active_jobs(self, active_jobs: list[SubmittedJobInfo]) -> AsyncIterator[SubmittedJobInfo]:
        if not active_jobs:
            return
        try:
            self._ended |= {record.id: record for record in self._steps.ended()}
            self._explain_wait()
        except pilotq.PilotqError as error:
            raise WorkflowError(f"pilotq: {error}") from None
        for info in active_jobs:
            record = self._ended.get(info.external_jobid)
            if not record or (record.state is JobState.DONE and self._awaits_outputs(info)):
                yield info
                continue
            del self._ended[record.id]
            self._done_at.pop(record.id, None)
            if record.state is JobState.DONE:
                self.report_job_success(info)
            else:
                log = self._steps.save_log(record, _LOGS)
                message = f"pilotq job {record.id} {record.state}: {record.fields.get('reason')}. "
                self.report_job_error(info, msg=message, aux_logs=[str(log)])

    async def sleep(self) -> None:
        """Pauses only briefly, because a check waits on the ledger and never asks the batch system."""
        await asyncio.sleep(_REST_SECONDS)

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        """Does nothing, as `active_jobs` lacks the jobs being checked. `shutdown` then cancels the whole batch."""

    def shutdown(self) -> None:
        super().shutdown()
        try:
            self._steps.close()
        except pilotq.PilotqError as error:
            self.logger.error(f"pilotq: {error}. Steps may still run; `pilotq cancel {self._steps.batch}` ends them")

    def _awaits_outputs(self, info: SubmittedJobInfo) -> bool:
        """The step has checked its outputs on its node, but NFS may go on saying here that they are missing."""
        since = self._done_at.setdefault(info.external_jobid, time.monotonic())
        if SharedFSUsage.INPUT_OUTPUT not in self.workflow.storage_settings.shared_fs_usage:
            return False
        return time.monotonic() - since < NFS_CACHE_SECONDS and not are_visible(kept_outputs(info.job))

    def _submit(self, jobs: list[JobExecutorInterface]) -> None:
        made = [self._job(job) for job in jobs]
        try:
            self._steps.submit(made)
        except pilotq.Unreachable as error:
            raise WorkflowError(f"pilotq: {error}") from None
        for job, own in zip(jobs, made, strict=True):
            self.report_job_submission(SubmittedJobInfo(job, external_jobid=f"{self._steps.batch}/{own.name}"))

    def _job(self, job: JobExecutorInterface) -> "pilotq.Job":
        wildcards: dict[str, Any] = {} if job.is_group() else job.wildcards_dict
        title = job.groupid if job.is_group() else "-".join([job.name, *map(str, wildcards.values())])
        command = direct_command(self, job)
        return pilotq.Job(
            command or self.format_job_exec(job),
            name=self._steps.new_name(title),
            cwd=os.getcwd() if command else self.workflow.workdir_init,
            env=dict(self.envvars()),
            **job_fields(job.threads, job.resources),
        )

    def _explain_wait(self) -> None:
        """Logs why no step is running, at growing intervals for as long as no step ends."""
        if self._ended:
            self._moved, self._patience = time.monotonic(), _FIRST_EXPLANATION_SECONDS
        elif time.monotonic() - self._moved > self._patience:
            self._moved, self._patience = time.monotonic(), min(2 * self._patience, _LONGEST_EXPLANATION_SECONDS)
            if wait_reason := self._steps.wait_reason():
                self.logger.info(f"pilotq: no step runs: {wait_reason}")
