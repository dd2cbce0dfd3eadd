"""The options that select jobs, which all commands that act on jobs share."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

from ..model.states import PENDING, SHOWN_STATES, JobState

T = TypeVar("T")


class _State(click.Choice[str]):
    """Offers only the states that people see, but also accepts `ready` and `queued`, because scripts use them."""

    def __init__(self) -> None:
        super().__init__([*(state.value for state in JobState), PENDING], case_sensitive=False)

    def get_invalid_choice_message(self, value: Any, ctx: click.Context | None) -> str:
        return f"{value!r} is not one of {', '.join(SHOWN_STATES)}."

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        return [item for item in super().shell_complete(ctx, param, incomplete) if item.value in SHOWN_STATES]


_OPTIONS = (
    click.option(
        "--name", "names", metavar="GLOB", multiple=True, help="Only jobs whose name matches, such as 'align-*'."
    ),
    click.option(
        "--state",
        "states",
        type=_State(),
        metavar="STATE",
        multiple=True,
        help="Only jobs in this state: waiting (for another job), pending (for cores), running, done, failed, "
        "cancelled or skipped.",
    ),
    click.option("--exit-code", "exit_codes", type=int, multiple=True, help="Only jobs that exited with this code."),
    click.option(
        "--reason", metavar="TEXT", help="Only jobs with this text in their reason or at the end of their stderr."
    ),
    click.option(
        "--where",
        metavar="COLUMN=VALUE",
        multiple=True,
        help="Only jobs whose parameter, result or field has this value, such as species=pine.",
    ),
    click.option("--stale", is_flag=True, help="Only jobs that succeeded, but whose files have changed since."),
)


def selectors(function: Callable[..., T]) -> Callable[..., T]:
    """The command gets them as its argument `selection`."""

    @functools.wraps(function)
    def with_selection(*, names: Any, states: Any, exit_codes: Any, reason: Any, where: Any, **others: Any) -> T:
        from ..client.inspect.jobs.selection import Selection, parse_where

        selection = Selection(states, exit_codes, names, reason, parse_where(where), stale=others.pop("stale"))
        return function(selection=selection, **others)

    decorated: Callable[..., T] = with_selection
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
