"""Errors that reach the user as one message and an exit status."""

from collections.abc import Iterable


class PilotqError(Exception):
    """Something went wrong that the message explains."""

    exit_status = 1


class BadInput(PilotqError, ValueError):
    """A job, file, option or setting was refused. Nothing was changed."""

    exit_status = 2


class Unreachable(PilotqError, ConnectionError):
    """A server does not answer, or could not be started."""

    exit_status = 3


class DiskFull(Unreachable):
    """The servers can't work until the user makes room."""


class ServerJobFailed(Unreachable):
    """The batch job that should run the servers was refused, or has failed. The next command tries again."""


def unknown(kind: str, name: str, known: Iterable[str]) -> BadInput:
    """Returns the error for an unknown name, which suggests the closest known name."""
    import difflib

    choices = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"known: {', '.join(choices[:40]) or 'none'}"
    return BadInput(f"unknown {kind} {name[:100]!r}; {hint}")
