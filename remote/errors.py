"""What can go wrong on a site."""

from ..config.errors import PilotqError


class SiteError(PilotqError):
    """The site or its batch system gave no usable answer. What was asked for may or may not have happened."""


class LoginNeeded(SiteError):
    """ssh wants a password, a second factor or a host key's approval."""


class MissingFile(SiteError):
    """What should be copied does not exist, so trying again won't help."""
