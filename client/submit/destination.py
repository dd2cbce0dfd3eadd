"""What a source of jobs may know about where its jobs will go."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from ...config.site import Site

if TYPE_CHECKING:
    from ..session import Session


class Destination(NamedTuple):
    """Without a session, a batch script's dependencies are not looked up."""

    batch: str
    sites: Mapping[str, Site]
    session: Callable[[], "Session"] | None = None
    is_stored: bool = True  # This is false for a dry run of a new batch, whose scripts need no ids of their own.
