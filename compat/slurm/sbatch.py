"""The shim of sbatch."""

import os
import shutil
import sys
import time
from collections.abc import Iterator, Sequence

from ...batch_scripts.directives.batch_script import (
    BatchScript,
    check_script,
    find_directives,
    has_directives,
    read_script,
    script_text,
)
from ...batch_scripts.directives.dialect import BadOption, Option
from ...batch_scripts.directives.getopt import UsageError
from ...batch_scripts.directives.registry import DIALECTS
from ...batch_scripts.directives.slurm import COUNTS, SBATCH, request_from, script_options
from ...config import limits
from ...config.errors import BadInput
from .backend import Backend
from .errors import Refusal, unsupported
from .job import PARTITION, Job, State, date

_OF_THE_COMMAND = ("--parsable", "--quiet", "--test-only", "--verbose", "--wait", "--wrap", "--ignore-pbs")
_BAD_OPTION = 255


def sbatch(arguments: Sequence[str], backend: Backend) -> Iterator[str]:
    try:
        typed, command = SBATCH.parse(arguments)
        text, command = _script(typed, command)
        directives, notes = find_directives(text, command[0], DIALECTS["slurm"])
        options = [*script_options(directives, os.environ), *typed]
        given = {option.name: option.value for option in options}
        request = request_from((one for one in options if one.name not in _OF_THE_COMMAND), os.environ)
    except UsageError as error:
        raise Refusal(f'sbatch: {error}\nTry "sbatch --help" for more information', _BAD_OPTION, bare=True) from None
    except BadInput as error:
        is_count = isinstance(error, BadOption) and error.option.name in COUNTS  # Slurm has another status for these.
        raise Refusal(str(error), 1 if is_count else _BAD_OPTION) from None
    if not directives and "--ignore-pbs" not in given and has_directives(text):
        marker = read_script(text, command[0], os.environ).dialect.marker
        if marker != "#$":  # Slurm itself reads the others, so leaving them out would change the job.
            raise unsupported(f"a script of {marker} directives", "use `pilotq submit SCRIPT`, or pass --ignore-pbs")
    request.name = request.name or os.path.basename(command[0])
    request.streams.setdefault("stdout", "slurm-%A_%a.out" if request.array else "slurm-%j.out")
    request.merged_into = None if "stderr" in request.streams else "stdout"
    request.notes += notes
    try:
        script = BatchScript(text, DIALECTS["slurm"], request)
        script_id = backend.submit(script, command, test="--test-only" in given)
    except BadInput as error:
        raise Refusal(f"Batch job submission failed: {error}") from None
    if "--test-only" in given:
        print(f"sbatch: Job {script_id} to start at {date(time.time(), '')} in partition {PARTITION}", file=sys.stderr)
        return
    if "--quiet" not in given:
        yield str(script_id) if "--parsable" in given else f"Submitted batch job {script_id}"
    if "--wait" in given or os.environ.get("SBATCH_WAIT"):
        print(end="", flush=True)
        jobs = [Job(job, time.time()) for job in backend.wait(script_id)]
        if status := max((job.exit[0] or int(job.state is not State.COMPLETED) for job in jobs), default=1):
            raise Refusal("", status, bare=True)


def _script(options: Sequence[Option], command: list[str]) -> tuple[str, list[str]]:
    """Returns the script's text, and its name with its arguments."""
    if wrapped := [option.value for option in options if option.name == "--wrap"]:
        if command:
            raise Refusal("Script arguments not permitted with --wrap option")
        return f"#!/bin/sh\n:\n{wrapped[-1]}\n", ["wrap"]  # The `:` keeps the text from being read as directives.
    if command[:1] == [":"]:
        raise unsupported("a heterogeneous job", "submit each part by itself")
    try:
        path = command and (command[0] if os.path.exists(command[0]) else shutil.which(command[0], os.R_OK))
        with open(path or command[0] if command else sys.stdin.fileno(), "rb", closefd=bool(command)) as file:
            data = file.read(limits.SCRIPT_BYTES + 1)
    except OSError:
        raise Refusal(f"Unable to open file {command[0] if command else 'stdin'}") from None
    check_script(data, command[0] if command else "stdin")
    text = script_text(data)
    if not text.strip():
        raise Refusal("Batch script is empty!")
    if not text.startswith("#!"):
        raise Refusal("This does not look like a batch script. Its first line must be like #!/bin/sh")
    return text, command or ["sbatch"]
