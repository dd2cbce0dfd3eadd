"""The errors from running commands and copying files on a site."""

import errno

from ..config.errors import PilotqError

_LASTING = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ENOENT)


class SiteError(PilotqError):
    """The site or its batch system gave no usable answer. What was asked for may or may not have happened."""

    permanent = False  # If this is true, trying again is of no use until the user has changed something.


class SetupError(SiteError):
    """A program, a permission or a setting is missing. The message says how to fix that."""

    permanent = True


class LoginNeeded(SiteError):
    """ssh wants a password, a second factor or a host key's approval."""


class MissingFile(SiteError):
    """A file to copy is missing or unreadable, so trying again won't help."""


def missing_program(program: str, purpose: str, where: str = "on this machine") -> SetupError:
    return SetupError(f"{program}, which {purpose}, was not found {where}; install it there, or put it on the PATH")


def write_error(path: str, error: OSError) -> SiteError:
    """Returns a permanent error for a path that can't be written, and a temporary one for a full disk or an outage."""
    if error.errno in _LASTING:
        return SetupError(f"could not write {path}: {error.strerror}; set workdir to a folder that you may write")
    return SiteError(f"could not write {path}: {error.strerror}")


class SubmitRefused(SiteError):
    """The batch system definitely did not accept the block."""

    def __init__(self, message: str, *, permanent: bool = False) -> None:
        super().__init__(message)
        self.permanent = permanent
