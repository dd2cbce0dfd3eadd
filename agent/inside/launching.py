"""Works out how a command starts beside a job: with the job's folder, variables, cores, GPUs and container."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

from ...config.errors import PilotqError
from ..execution.launch import command
from ..execution.processes import trees
from ..execution.processes.process import Launch, Process
from ..run import Run

# It puts a command into a job's container, given the job, the command and the folder.
Beside = Callable[[Run, list[str], str], list[str]]

# If the node runs out of memory, the kernel must take the command and not the job.
_START = 'echo 1000 2>/dev/null >/proc/self/oom_score_adj; exec -- "$@"'
_SHELL = 'for shell in "$SHELL" bash sh; do command -v "$shell" >/dev/null && exec "$shell" -i; done'
_OF_ONE_PROCESS = (b"PILOTQ_JOB=", b"PILOTQ_ATTEMPT=", b"PILOTQ_RESULT=", b"SHLVL=", b"_=")
_OF_A_CONTAINER = (b"PATH=", b"LD_", b"APPTAINER_", b"SINGULARITY_", b"PS1=", b"PROMPT_COMMAND=")
_START_SECONDS = 2.0


def launch_beside(job: Run, process: Process, words: list[str], in_container: Beside, term: str | None) -> Launch:
    """No words stand for a shell."""
    assert process.launch
    members, launch = _members(process), process.launch
    words = [word.replace("{pid}", str(members[0].pid)) for word in words] or ["/bin/sh", "-c", _SHELL]
    words = in_container(job, words, launch.folder)
    entries = [*launch.environment.variables, *_left_by_setup(job, members)]
    if term:
        entries.append(os.fsencode(f"TERM={term}"))
    own_ids = [name.encode() + b"=" for name in launch.environment.id_variables]
    by_name = {one.partition(b"=")[0]: one for one in entries if not one.startswith((*_OF_ONE_PROCESS, *own_ids))}
    environment = launch.environment._replace(variables=list(by_name.values()), scratch=(), refusals={})
    programs = [(command.SHELL, [command.SHELL, "-c", _START, "pilotq", *words])]
    return Launch(programs, environment, launch.folder, is_visit=True)


def _members(process: Process) -> list[trees.Member]:
    """The first process comes first. A job that has only just been started may not have one yet."""
    deadline = time.monotonic() + _START_SECONDS
    while not (members := trees.descendants([pid := process.spawner_pid])[pid] if process.spawner_pid else []):
        if time.monotonic() > deadline:
            raise PilotqError("it has no process")
        time.sleep(0.02)
    return trees.oldest_first(members, pid)


def _left_by_setup(job: Run, members: list[trees.Member]) -> list[bytes]:
    """They are read from the job's process, because running its `setup` again might disturb it."""
    if not job.setup_mark:
        return []
    is_contained, found = "container" in job.grant.spec, []
    with contextlib.suppress(OSError):
        found = Path(f"/proc/{members[-1 if is_contained else 0].pid}/environ").read_bytes().split(b"\0")
        found = [one for one in found if b"=" in one and not (is_contained and one.startswith(_OF_A_CONTAINER))]
    with contextlib.suppress(OSError):
        found += [mark] if (mark := Path(job.setup_mark).read_bytes()).startswith(b"PATH=") else []
    return found
