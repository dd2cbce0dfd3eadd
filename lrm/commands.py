"""Runs a batch system's own commands."""

import os
from collections.abc import Sequence

from ..remote.outcome import Outcome
from ..remote.runner import Runner
from .allocation.environment import command_environment


def run_command(runner: Runner, argv: Sequence[str], stdin: bytes | None = None) -> Outcome:
    """Runs the command as if from outside any allocation."""
    return runner.run(argv, stdin, env=command_environment(os.environ))
