"""Starts a step's tasks, by the real srun or on this node, and passes signals on to them."""

import contextlib
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

from ...lrm.real_commands import find_command, without_shims
from .binding import set_up
from .connection import Agent
from .output import Output

_FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_KILL_WAIT = 30.0  # By default, Slurm waits so long between TERM and KILL.
_NOT_JOINED = "srun can't join the tasks of an MPI program on a site that is not Slurm; start it with mpiexec"

Process = subprocess.Popen[bytes]


def run_real(plan: Mapping[str, Any], agent: Agent) -> int:
    environ = plan["environ"]
    path = without_shims(environ).get("PATH", "") + os.pathsep + plan["path"]
    if not (srun := find_command("srun", path)):
        agent.send("Slurm's own srun is not on the job's PATH")
        return agent.receive() or 1
    if plan["hosts"]:  # The list may be longer than a command line can be.
        hostfile = os.memfd_create("hosts", 0)
        os.write(hostfile, "".join(f"{host}\n" for host in plan["hosts"]).encode())
        environ["SLURM_HOSTFILE"] = f"/dev/fd/{hostfile}"
    with _forwarding_once_started(lambda number: process.send_signal(number)):
        process = subprocess.Popen(
            [srun, *plan["arguments"]],
            env=environ,
            close_fds=False,
            preexec_fn=lambda: _report(agent, os.getpid(), signal.SIGTERM),
        )

    def signal_tasks(number: int) -> None:
        """srun itself passes on only two signals."""
        if number in (signal.SIGUSR1, signal.SIGUSR2):
            process.send_signal(number)
            return
        listing = ["squeue", "--noheader", "--steps", f"--jobs={environ['SLURM_JOB_ID']}", "--format=%j %i"]
        own = {name: value for name, value in environ.items() if not name.startswith("SQUEUE_")} | {"PATH": path}
        words = subprocess.run(listing, env=own, capture_output=True, text=True).stdout.split()
        if plan["name"] in words:
            subprocess.run(["scancel", f"--signal={number}", words[words.index(plan["name"]) + 1]], env=own)

    _in_background(_obey, agent, signal_tasks)
    status = process.wait()
    _say_that_all_have_ended(agent)
    return _as_status(status)


@contextlib.contextmanager
def _forwarding_once_started(send: Callable[[int], None]) -> Iterator[None]:
    """A signal that comes while processes are being started must reach the later ones too."""
    early: list[int] = []
    for number in _FORWARDED:
        signal.signal(number, lambda number, _: early.append(number))
    yield
    for number in _FORWARDED:
        signal.signal(number, lambda number, _: send(number))
    for caught in early:
        send(caught)


def _report(agent: Agent, target: int, number: signal.Signals) -> None:
    """A new process calls this before it runs its command, since its parent may be killed before it could."""
    agent.send([(target, int(number))])


def _say_that_all_have_ended(agent: Agent) -> None:
    with contextlib.suppress(OSError):
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        agent.send([])


def run_local(plan: Mapping[str, Any], agent: Agent) -> int:
    """Returns the highest exit status, as srun does."""
    processes: list[Process] = []

    def signal_tasks(number: int) -> None:
        for process in processes:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, number)

    output = Output()
    try:
        with _forwarding_once_started(signal_tasks):
            _start_tasks(plan, agent, processes, output)
    except OSError as error:
        os.write(2, os.fsencode(f"srun: error: {error.filename}: {error.strerror}\n"))
        signal_tasks(signal.SIGKILL)
        _say_that_all_have_ended(agent)
        return error.errno or 1
    _in_background(_obey, agent, signal_tasks)
    output.start()
    if plan["limit"]:
        for seconds, number in ((plan["limit"], signal.SIGTERM), (plan["limit"] + _KILL_WAIT, signal.SIGKILL)):
            threading.Timer(seconds, signal_tasks, [number]).start()
    worst = _wait(plan, processes, signal_tasks)
    signal_tasks(signal.SIGKILL)  # What the tasks have left behind ends with the step.
    output.finish()
    _say_that_all_have_ended(agent)
    return worst


def _start_tasks(plan: Mapping[str, Any], agent: Agent, processes: list[Process], output: Output) -> None:
    binding, count, mask = plan["binding"], len(plan["files"]), os.sched_getaffinity(0)
    opened: dict[str, int] = {}
    is_copied = plan["labels"] or count > 1
    environ = {name: value for name, value in plan["environ"].items() if name not in binding["unset"]}
    environ |= {"SLURM_GTIDS": ",".join(map(str, range(count)))} | (_mpi_trap(agent) if count > 1 else {})
    has_input = count > 1 and not os.path.samestat(os.fstat(0), os.stat(os.devnull))
    for task, paths in enumerate(plan["files"]):
        stdin, stdout, stderr = (_open(number, path, opened, plan["appends"]) for number, path in enumerate(paths))
        variables, cpus = set_up(binding, binding["first"], task, environ, mask)
        os.sched_setaffinity(0, cpus)
        process = subprocess.Popen(
            _command(plan, environ),
            stdin=subprocess.PIPE if has_input and not stdin else stdin,
            stdout=subprocess.PIPE if is_copied else stdout,
            stderr=subprocess.PIPE if is_copied else stderr,
            cwd=plan["folder"],
            env=environ | variables | dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID"), str(task)),
            close_fds=False,
            process_group=0,
            preexec_fn=lambda: _report(agent, -os.getpid(), signal.SIGKILL),
        )
        processes.append(process)
        label = f"{task:{len(str(count - 1))}}: ".encode() if plan["labels"] else b""
        for pipe, target in ((process.stdout, stdout), (process.stderr, stderr)):
            if pipe:
                output.add(pipe.fileno(), target, label)
    if has_input:
        _in_background(_share_input, [process.stdin for process in processes if process.stdin])


def _command(plan: Mapping[str, Any], environ: Mapping[str, str]) -> list[str]:
    """Slurm also finds a program in the working folder, after those on PATH."""
    name, *arguments = plan["command"]
    is_on_path = "/" in name or any(os.path.isfile(f"{folder}/{name}") for folder in os.get_exec_path(environ))
    is_here = not is_on_path and os.path.isfile(os.path.join(plan["folder"] or "", name))
    return [f"./{name}" if is_here else name, *arguments]


def _wait(plan: Mapping[str, Any], processes: Sequence[Process], signal_tasks: Callable[[int], None]) -> int:
    ranks, worst = {process.pid: rank for rank, process in enumerate(processes)}, 0
    while ranks:
        pid, result = os.wait()
        if (rank := ranks.pop(pid, None)) is None:  # The shell that became this process had started it.
            continue
        status = processes[rank].returncode = os.waitstatus_to_exitcode(result)
        worst = max(worst, _as_status(status))
        if status:
            words = f"Exited with exit code {status}" if status > 0 else signal.strsignal(-status)
            os.write(2, f"srun: error: {plan['binding']['first']}: task {rank}: {words}\n".encode())
        if status and plan["kills_on_failure"]:
            signal_tasks(signal.SIGTERM)
            threading.Timer(_KILL_WAIT, signal_tasks, [signal.SIGKILL]).start()
    return worst


def _mpi_trap(agent: Agent) -> dict[str, str]:
    """Each task of an MPI program would take itself for the only one. So it gets a launcher that only listens."""
    ours, theirs = socket.socketpair()
    theirs.set_inheritable(True)

    def listen() -> None:
        if ours.recv(1):
            agent.send(_NOT_JOINED)

    _in_background(listen)
    return {"PMI_FD": str(theirs.detach())}


def _open(number: int, path: str | None, opened: dict[str, int], appends: bool) -> int:
    if path is None:
        return number
    if not number:
        return os.open(path, os.O_RDONLY)
    if path not in opened:
        opened[path] = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if appends else os.O_TRUNC), 0o666)
    return opened[path]


def _share_input(pipes: Iterable[IO[bytes]]) -> None:
    """Every task gets all of srun's input."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
    while data := os.read(0, 1 << 16):
        for pipe in pipes:
            with contextlib.suppress(BrokenPipeError):
                pipe.write(data)
                pipe.flush()
    for pipe in pipes:
        with contextlib.suppress(BrokenPipeError):
            pipe.close()


def _obey(agent: Agent, signal_tasks: Callable[[int], None]) -> None:
    while number := agent.receive():
        signal_tasks(number)


def _in_background(work: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _as_status(status: int) -> int:
    return status if status >= 0 else 128 - status
