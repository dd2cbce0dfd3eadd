"""Answers the jobs' calls of `srun` and its like, which batch_scripts/steps/ describes."""

import contextlib
import functools
import marshal
import os
import resource
import secrets
import shutil
import socket
import struct
import sys
import tempfile
import threading
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ...batch_scripts.directives.getopt import UsageError
from ...batch_scripts.directives.request import plain_id
from ...batch_scripts.steps import commands, installing
from ...batch_scripts.steps.commands import Act, Decision
from ...batch_scripts.steps.job import Block, Node, StepJob
from ...config.errors import BadInput, PilotqError
from ...ledger.editor import Editor
from ...ledger.reader import Reader
from ...lrm.real_commands import without_shims
from ...model.reasons import Why
from ...model.states import Reach
from ...queues.consumer import Loop
from ..context import AgentContext
from ..run import Run, Stop, failure
from .launch.share import Shares
from .processes.spawner import frame_size

if TYPE_CHECKING:
    from ...batch_scripts.steps.placing import Part
    from ...batch_scripts.steps.step import Need, Step

_SPARE_DESCRIPTORS = 512


@dataclass(eq=False)
class _Call:
    connection: socket.socket
    received: bytes = b""
    run: Run | None = None
    step: "tuple[Step, Need] | None" = None
    parts: "list[Part] | None" = None  # This is None while the step waits.
    number: int = -1
    # If the step's helper is killed, these processes, or groups if negative, get these signals.
    orphans: list[tuple[int, int]] = field(default_factory=list)


@dataclass
class _OfRun:
    job: StepJob
    calls: list[_Call] = field(default_factory=list)
    started: int = 0


class Steps:
    """`find` returns the run of a job that may still start steps. `stop` and `signal` act on a run."""

    def __init__(
        self,
        loop: Loop,
        context: AgentContext,
        shares: Shares,
        root: Path,
        find: Callable[[str], Run | None],
        stop: Callable[[Run, Stop], None],
        signal: Callable[[Run, int, Reach, int | None], None],
    ) -> None:
        self._loop, self._context, self._shares = loop, context, shares
        self._find, self._stop, self._signal = find, stop, signal
        self._runs: dict[Run, _OfRun] = {}
        allocation = context.allocation
        # An agent may itself run in a job of pilotq's, whose id Slurm does not know.
        self.block_id = allocation and allocation.has_steps and os.environ.get("PILOTQ_LRM_ID", allocation.id)
        # Each waiting step holds a connection. The jobs keep the limit that the watchdog has started with.
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        self._room = max(hard - _SPARE_DESCRIPTORS - 4 * context.node.offered.cores, 16)
        address = f"pilotq-{secrets.token_hex(8)}"
        self._listener = socket.create_server(f"\0{address}", family=socket.AF_UNIX, backlog=4096)
        self._listener.setblocking(False)
        loop.add_handler(self._listener.fileno(), self._accept, Loop.READ)
        installing.install(folder := root / "bin", address)
        if os.pathsep in str(folder) or not os.access(folder / "srun", os.X_OK):
            installing.install(folder := Path(tempfile.mkdtemp(prefix="pilotq-")), address)
        self.folder = folder

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def signal(self, run: Run, number: int, step: int | None) -> None:
        for call in self._runs[run].calls if run in self._runs else ():
            if call.parts and step in (None, call.number):
                self._send(call, number)

    def end(self, run: Run) -> None:
        """The run's steps that still wait will not start."""
        for call in self._runs.pop(run).calls if run in self._runs else ():
            if not call.parts:
                self._close(call)

    def _accept(self, *_: object) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            connection = self._listener.accept()[0]
            _pid, user, _group = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if user != os.getuid():
                connection.close()
                return
            connection.settimeout(1)
            self._loop.add_handler(connection.fileno(), functools.partial(self._receive, _Call(connection)), Loop.READ)
            self._room -= 1
            if not self._room:
                self._loop.remove_handler(self._listener.fileno())

    def _close(self, call: _Call) -> None:
        if call.connection.fileno() < 0:
            return
        self._loop.remove_handler(call.connection.fileno())
        call.connection.close()
        for target, number in call.orphans:
            with contextlib.suppress(OSError):
                os.kill(target, number)
        self._room += 1
        if self._room == 1:
            self._loop.add_handler(self._listener.fileno(), self._accept, Loop.READ)
        if call.run and call.run in self._runs and call in (calls := self._runs[call.run].calls):
            calls.remove(call)
            if call.parts:
                self._start_waiting(call.run)

    def _send(self, call: _Call, message: object) -> None:
        data = marshal.dumps(message)  # type: ignore[arg-type]
        with contextlib.suppress(OSError):  # Reading from the connection reports it.
            call.connection.sendall(len(data).to_bytes(4) + data)

    def _exit(self, call: _Call, text: str, status: int) -> None:
        self._send(call, {"kind": "exit", "text": text, "status": status})
        self._close(call)

    def _receive(self, call: _Call, *_: object) -> None:
        try:
            data = call.connection.recv(1 << 16)
        except OSError:
            data = b""
        call.received += data
        if not data:
            self._close(call)
        while data and len(call.received) >= (size := frame_size(call.received)):
            message, call.received = marshal.loads(call.received[4:size]), call.received[size:]
            if not call.run:
                self._answer(call, *message)
            elif isinstance(message[0], str):  # It says why the step can't go on.
                self._give_up(call, message[0])
            elif message[0]:
                call.orphans += message[0]
            else:  # All its processes have ended.
                call.orphans.clear()

    def _answer(self, call: _Call, name: str, arguments: list[str], environ: dict[str, str]) -> None:
        if not (run := self._find(environ.get("PILOTQ_JOB", ""))):
            if name == "srun":
                self._exit(call, "srun: error: its job has ended, or the variable PILOTQ_JOB has been removed", 1)
            else:
                self._send(call, {"kind": "exec", "arguments": arguments})
            return
        call.run = run
        if run not in self._runs:
            self._runs[run] = _OfRun(self._describe(run))
        try:
            if name == "srun":
                self._add_step(call, self._runs[run], arguments, environ)
            else:
                self._act(call, run, name, commands.decide(self._runs[run].job, name, arguments))
        except UsageError as error:
            self._exit(call, f"{name}: {error}", 255)
        except BadInput as error:
            self._exit(call, f"{name}: error: {error}", 1)

    def _describe(self, run: Run) -> StepJob:
        share, script = self._shares.of(run), run.grant.spec.get("script", {})
        own, (_, memory, gpus, _) = script.get("variables", {}), share.resources
        nodes = [
            Node(host, cores, int(gpus), memory) for host, cores in zip(share.hosts, share.core_counts, strict=True)
        ]
        is_array = "SLURM_ARRAY_JOB_ID" in own
        return StepJob(
            own.get("SLURM_JOB_ID") or str(plain_id(run.grant.ticket)),
            nodes,
            share.division,
            is_script="SLURM_JOB_ID" in own,
            array_task=f"{own['SLURM_ARRAY_JOB_ID']}_{own['SLURM_ARRAY_TASK_ID']}" if is_array else "",
            cpus=self._shares.cpus(run),
            gpus=self._shares.gpus(run),
            block=self._block,
            stated=run.grant.spec.get("env", ()),
        )

    @functools.cached_property
    def _block(self) -> Block | None:
        if not (self.block_id and self._context.allocation):
            return None
        # Other nodes may not see the agent's own folder.
        name = f"prolog-{zlib.crc32(os.fsencode(sys.executable + __file__)):08x}"
        installing.install_prolog(prolog := self._context.workdir / name)
        return Block(self.block_id, str(prolog), self._context.allocation.joins_tasks())

    def _add_step(self, call: _Call, of_run: _OfRun, arguments: list[str], environ: dict[str, str]) -> None:
        from ...batch_scripts.steps.step import Step

        step = Step.read(arguments, environ)
        if step.options.get("--jobid", of_run.job.id) != of_run.job.id or step.options.keys() & {"--version", "--help"}:
            shim = self._shim("srun", of_run.job)
            self._send(call, {"kind": "exec", "arguments": arguments, "is_real": True, "shim": shim})
            return
        call.step = step, step.need(of_run.job)
        of_run.calls.append(call)
        self._try(call, of_run)

    def _start_waiting(self, run: Run) -> None:
        of_run, too_large = self._runs[run], set()
        for call in list(of_run.calls) if self._find(run.grant.id) else ():
            is_waiting = call.step and not call.parts and call in of_run.calls
            if is_waiting and call.step and call.step[1] not in too_large and not self._try(call, of_run):
                too_large.add(call.step[1])

    def _try(self, call: _Call, of_run: _OfRun) -> bool:
        """Returns False if the step must wait."""
        from ...batch_scripts.steps.placing import TooLarge, held, place
        from ...batch_scripts.steps.plans import Unsupported, plan_step

        assert call.step
        assert call.run
        (step, need), job, site = call.step, of_run.job, self._context.site
        taken = (part for one in of_run.calls if one.step for part in held(one.step[1], one.parts or ()))
        try:
            if not (parts := place(need, job.nodes, taken)):
                return False
            plan = plan_step(job, step, need, parts, of_run.started)
        except TooLarge as error:
            if site.exclusive or site.shared_nodes is False:  # The cluster itself would have given it a whole node.
                advice = "the job has only what it asks for, so ask for more, as with --exclusive"
                call.run.condemn(failure(Why.STEP_NOT_RUN(error=f"{error}; {advice}")), time.monotonic())
            self._exit(call, f"srun: error: Unable to create step for job {job.id}: {error}", 1)
        except Unsupported as error:
            self._give_up(call, str(error))
        except BadInput as error:
            self._exit(call, f"srun: error: {error}", 1)
        else:
            call.parts, call.number, of_run.started = parts, of_run.started, of_run.started + 1
            self._send(call, plan | {"path": self._own_path})
        return True

    @functools.cached_property
    def _own_path(self) -> str:
        return without_shims(os.environ).get("PATH", "")

    def _give_up(self, call: _Call, cause: str) -> None:
        if call.run and self._find(call.run.grant.id) is call.run:
            self._stop(call.run, failure(Why.STEP_NOT_RUN(error=cause)))
        self._close(call)

    def _shim(self, name: str, job: StepJob) -> list[str] | None:
        """A site that is reached by ssh has only the agent's part of pilotq."""
        is_usable = job.is_script and not self._context.site.ssh
        return [sys.executable, "-P", "-m", "pilotq", "shim", name] if is_usable else None

    def _act(self, call: _Call, run: Run, name: str, decision: Decision) -> None:
        act, job = decision.act, self._runs[run].job
        shim = self._shim(name, job) if name != "sstat" else None
        if act is Act.REFUSE or (act is Act.SHIM and not shim):
            self._exit(call, f"{name}: error: the job {job.id} is pilotq's, and this is not supported for it here", 1)
        elif act is Act.REQUEUE and run.shape.once:
            self._exit(call, f"Requested operation is presently disabled for job {job.id}", 1)
        elif act in (Act.REQUEUE, Act.CANCEL):
            threading.Thread(target=self._tell_ledger, args=[call, run, act], daemon=True).start()
        elif act is Act.SIGNAL:
            self._exit(call, "", 0)
            self._signal(run, decision.number, decision.reach, decision.step)
        else:
            flags = {"is_real": act is Act.REAL, "is_shim": act is Act.SHIM}
            self._send(call, {"kind": "exec", "arguments": list(decision.arguments), "shim": shim, **flags})

    def _tell_ledger(self, call: _Call, run: Run, act: Act) -> None:
        """The job must not go on until the ledger knows, or its end would count. So this waits for the servers."""
        from ...ledger.submitting.editing import edit_jobs
        from ...ledger.submitting.submission import Edit

        store, (job_id, ticket) = self._context.store, run.claim
        while call.connection.fileno() >= 0:
            try:
                job = Reader(store).job(job_id)
                if job and job.fields.get("ticket") == str(ticket) and job.state == "queued":
                    raise PilotqError("the ledger has not yet heard of its start")
                if act is Act.REQUEUE:
                    edit_jobs(store, Edit.RESTART, [job_id], ticket)
                elif job and job.fields.get("ticket") == str(ticket):
                    Editor(store).cancel_jobs([job_id])
            except PilotqError:
                time.sleep(0.2)
                continue
            self._loop.add_callback_threadsafe(lambda: self._exit(call, "", 0))
            return
