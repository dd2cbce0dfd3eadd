"""The errors that an adapter may raise. Plug-ins import them from here."""

from ..remote.errors import LoginNeeded, MissingFile, SiteError

__all__ = ["LoginNeeded", "MissingFile", "SiteError", "SubmitRefused"]


class SubmitRefused(SiteError):
    """The batch system definitely did not accept the block."""

    def __init__(self, message: str, *, permanent: bool = False) -> None:
        super().__init__(message)
        self.permanent = permanent
