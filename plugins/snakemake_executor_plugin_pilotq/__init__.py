"""The plugin for `snakemake --executor pilotq`. Snakemake finds it by its name, and imports it in every step."""

import os
from dataclasses import dataclass, field
from typing import Optional

from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

from .executor import Executor

__all__ = ["Executor", "ExecutorSettings", "common_settings"]


@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    config: Optional[str] = field(  # noqa: UP045 - Snakemake's argument parser knows no other spelling
        default=None, metadata={"help": "pilotq's settings file. By default it is found as `pilotq run` finds it."}
    )

    def __post_init__(self) -> None:
        self.started_in = os.getcwd()  # Snakemake has not yet changed to its --directory.


common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    pass_envvar_declarations_to_cmd=False,  # The variables may be secrets, so they go into the job's environment.
    auto_deploy_default_storage_provider=False,
)
