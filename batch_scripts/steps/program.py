"""The program behind a job's `srun` and its like. A job may start thousands, so it imports little."""

import _signal  # type: ignore[import-not-found]
import os
import sys

from ...lrm.real_commands import find_command, without_shims
from .connection import Agent

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


def main() -> "NoReturn":
    """Its arguments are the agent's address, the command's name, and that command's own."""
    address, name, *arguments = sys.argv[1:]
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ, _signal.SIGINT):
        _signal.signal(number, _signal.SIG_DFL)
    # mpiexec closes its standard input. The connection to the agent must not get the number of such a stream.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)
    try:
        os._exit(_run(address, name, arguments, _own_environment()))
    except OSError as error:
        _fail(f"{name}: error: {error}", 1)


def _run(address: str, name: str, arguments: list[str], environ: dict[str, str]) -> int:
    try:
        agent = Agent(address)
    except ConnectionError:
        if name == "srun":
            _fail("srun: error: under pilotq, a step can be started only on the job's first node", 1)
        _become(name, {"arguments": arguments}, environ)
    agent.send(name, arguments, environ)
    plan = agent.receive() or {"kind": "exit", "text": f"{name}: error: the job has ended", "status": 1}
    if plan["kind"] == "exit":
        _fail(plan["text"], plan["status"])
    if plan["kind"] == "exec":
        _become(name, plan, environ)
    from .starting import run_local, run_real

    return run_local(plan, agent) if plan["kind"] == "local" else run_real(plan, agent)


def _become(name: str, plan: "dict[str, Any]", environ: dict[str, str]) -> "NoReturn":
    """Runs the command that this one hides, or else pilotq's shim of it."""
    own = os.path.dirname(environ.get("PILOTQ_SRUN", ""))
    folders = (without_shims(environ) if plan.get("is_real") else environ).get("PATH", "").split(os.pathsep)
    # Another agent's folder may be there too, if a job has submitted this one.
    others = (one for one in folders if one != own and not os.path.exists(os.path.join(one, "bash-env")))
    program = None if plan.get("is_shim") else find_command(name, os.pathsep.join(others))
    if argv := [program] if program else plan.get("shim"):
        os.execve(argv[0], [*argv, *plan["arguments"]], environ)
    _fail(f"{name}: command not found", 127)


def _fail(text: str, status: int) -> "NoReturn":
    os.write(2, os.fsencode(text and f"{text}\n"))
    os._exit(status)


def _own_environment() -> dict[str, str]:
    """Python changes its own variables when it starts in the C locale."""
    with open("/proc/self/environ", "rb") as file:
        pairs = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
    return {name: value for name, _, value in pairs if name}
