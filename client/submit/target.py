"""Decides where submitted jobs go: to the configured sites, or to the nodes of the user's own allocation."""

import functools
import os
import subprocess
import sys
import time
from dataclasses import replace

from ...config.errors import BadInput, PilotqError, unknown
from ...config.settings import Settings
from ...config.site import HERE, Site
from ...config.variables import without_secrets
from ...lrm.allocation.base import Allocation
from ...lrm.allocation.current import current_allocation
from ...lrm.real_commands import has_batch_system
from ...model.reasons import Why
from ...model.states import BlockState
from ...servers import files, service
from ...servers.requirements import Mode
from ..session import Notify, Purpose, Session
from ..sites import borrows_project, declared_sites


class SubmitTarget:
    """Where jobs go. If `here` is None, the current allocation is used when no settings or shared servers apply."""

    def __init__(
        self,
        settings: Settings,
        notify: Notify,
        here: bool | None = None,
        *,
        warn: Notify | None = None,
        temporary: bool = False,
    ) -> None:
        """With `temporary`, what is started in the allocation ends with this process."""
        self._temporary = temporary
        self._settings, self._notify, self._warn = settings, notify, warn
        # Looking for an allocation loads every plug-in, so it is left out where the answer doesn't matter.
        inside = bool(here or (here is None and not settings.path)) and current_allocation(os.environ) is not None
        if here and not inside:
            raise BadInput("--here needs an allocation, such as that of salloc or a batch script, and found none")
        self._defers = borrows_project(settings)
        self.here = inside and not (settings.path or self._defers) if here is None else here
        self._declared = declared_sites(settings)
        self._agents: subprocess.Popen[bytes] | None = None

    @functools.cached_property
    def session(self) -> Session:
        if self.here:
            mode = Mode.TEMPORARY if self._temporary else Mode.LASTING
            return Session(self._settings, Purpose.SUBMIT, self._notify, warn=self._warn, mode=mode, in_allocation=True)
        session = Session(self._settings, Purpose.SUBMIT, self._notify, warn=self._warn)
        if not (self._settings.path or self._defers) and has_batch_system():
            session.warn(
                "no pilotq.toml is in this folder or above it, so the jobs run on this machine and not on the cluster. "
                "`pilotq init` writes one"
            )
        return session

    def sites(self) -> dict[str, Site]:
        """Returns the sites that jobs are checked against."""
        if not self.here:
            return self.session.project.declared_sites() if self._defers else self._declared
        site, allocation = self._declared[HERE], self.allocation
        granted = replace(site, max_nodes=len(allocation.hosts), memory_per_node=allocation.memory)
        if allocation.cores:
            granted = replace(granted, cores_per_node=allocation.cores, gpus_per_node=len(allocation.gpus))
        return {HERE: granted}

    def open(self) -> None:
        """Starts an agent on each node of the allocation, unless they already run. They outlive this process."""
        if self.session.hosting.mode is Mode.LEDGER:
            self.session.with_retry(self.session.check_scheduler)
        if not self.here or (self._agents and self._agents.poll() is None):
            return
        block = self.session.reader.block(self._block)
        if block and block.state is BlockState.RUNNING:
            return

        # The batch system is asked once here, and not by each agent.
        end, now = self.end_time, time.time()
        argv = [*agent_argv(self.session, HERE, walltime=end and max(end - now, 1)), "--started", str(now)]
        with open(files.open_log(self._settings.home, HERE), "wb") as log:
            self._agents = subprocess.Popen(
                self.allocation.on_each_node(argv),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=without_secrets(os.environ),
                process_group=0,
            )

    def check(self) -> None:
        if self._agents and self._agents.poll() is not None:
            said = files.last_lines(files.log_path(self._settings.home, HERE), 5)
            raise PilotqError(
                f"this allocation's agents have ended; to resume, run again with the same --batch. {said}"
            )

    def close(self) -> None:
        """Frees the nodes for the rest of the user's script, unless other jobs need them."""
        self.session.detach()
        if self._agents and self._agents.poll() is None:
            groups = self.session.reader.snapshot(()).groups
            is_last = self._temporary and service.is_last_holder(self._settings.home)
            if is_last or not any(HERE in group.shape.sites and not group.paused for group in groups):
                if not self.session.editor.release_block(self._block, Why.WORK_DONE()):
                    self._agents.terminate()
                self._agents.wait()

    @functools.cached_property
    def end_time(self) -> float | None:
        """Returns when the allocation ends, in epoch seconds."""
        return self.allocation.end_time()

    @functools.cached_property
    def allocation(self) -> Allocation:
        allocation = current_allocation(os.environ)
        assert allocation
        return allocation

    @property
    def _block(self) -> str:
        return f"{HERE}-{self.allocation.lrm}-{self.allocation.id}"


def agent_argv(
    session: Session, declared: str, *, cores: int | None = None, walltime: float | None = None
) -> list[str]:
    sites, name, home = session.project.sites, session.project.site_name(declared), session.settings.home
    if name not in sites:
        raise unknown("site", declared, session.project.declared_sites().keys() - {HERE})
    if sites[name].ssh:
        raise BadInput(f"the site {name} is reached by ssh, so its agents are started there, by its blocks")
    contact = files.nodes_contact_path(home)
    if session.external_servers:
        files.make_home(home)
        files.write(contact, session.store.contact.dumps())
    argv = [sys.executable, "-P", "-m", "pilotq.agent", "--contact", str(contact), "--site", name]
    argv += ["--workdir", sites[name].workdir]
    return argv + (["--cores", str(cores)] if cores else []) + (["--walltime", str(walltime)] if walltime else [])
