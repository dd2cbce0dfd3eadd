"""The options that select jobs, which all commands that act on jobs share."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import click

from ..model.states import PENDING, JobState

T = TypeVar("T")

_STATES = click.Choice([*(state.value for state in JobState), PENDING], case_sensitive=False)
_OPTIONS = (
    click.option("--name", "names", metavar="GLOB", multiple=True, help="Only jobs with a name like this."),
    click.option(
        "--state", "states", type=_STATES, multiple=True, help="Only jobs in this state; pending is ready or queued."
    ),
    click.option("--exit-code", "exit_codes", type=int, multiple=True, help="Only jobs that exited with this code."),
    click.option(
        "--reason", metavar="TEXT", help="Only jobs with this in their reason, or at the end of their stderr."
    ),
    click.option(
        "--where", metavar="COLUMN=VALUE", multiple=True, help="Only jobs with this parameter, result or field."
    ),
)


def selectors(function: Callable[..., T]) -> Callable[..., T]:
    """The command gets them as its argument `selection`."""

    @functools.wraps(function)
    def with_selection(*, names: Any, states: Any, exit_codes: Any, reason: Any, where: Any, **others: Any) -> T:
        from ..client.selection import Selection, parse_where

        return function(selection=Selection(states, exit_codes, names, reason, parse_where(where)), **others)

    decorated: Callable[..., T] = with_selection
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
