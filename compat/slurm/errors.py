"""How a shim refuses a call."""

from collections.abc import Iterable

from ...batch_scripts.directives.dialect import Option
from ...config.errors import PilotqError


class Refusal(PilotqError):
    """Unless it is `bare`, the message follows the command's name and `error:`."""

    def __init__(self, message: str, status: int = 1, *, bare: bool = False) -> None:
        super().__init__(message)
        self.exit_status, self.bare = status, bare


def unsupported(what: str, advice: str = "") -> Refusal:
    return Refusal(f"{what} is not supported by pilotq's shim" + (f"; {advice}" if advice else ""))


def no_such_job() -> Refusal:
    return Refusal("slurm_load_jobs error: Invalid job id specified", bare=True)


def supported(options: Iterable[Option], names: str) -> dict[str, str]:
    """Returns each option's last value, by its name without dashes. It refuses any that is not among `names`."""
    given = {option.name[2:]: option.value for option in options}
    for name in given:
        if name not in names.split():
            raise unsupported(f"--{name}")
    return given
