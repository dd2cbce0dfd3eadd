"""Options and helpers that all commands share."""

import itertools
import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from ..config.errors import PilotqError
from ..model.text import tally as tally

if TYPE_CHECKING:
    from ..client.session import Session
    from ..config.settings import Settings

from ..model.printable import plain


def _keep_config(context: click.Context, _option: click.Parameter, path: str | None) -> None:
    if path:
        context.meta["config"] = path


config_option = click.option(
    "--config", type=click.Path(), metavar="FILE", expose_value=False, callback=_keep_config, help="The settings file."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def settings(*, with_sites: bool = True) -> "Settings":
    from ..client.sites import effective_settings

    return effective_settings(click.get_current_context().meta.get("config"), with_sites=with_sites)


def connect(*, to_work: bool = False, to_stop: bool = False) -> "Session":
    from ..client.session import Purpose, Session

    return Session(settings(), Purpose.WORK if to_work else Purpose.STOP if to_stop else Purpose.LOOK, say)


def say(message: str) -> None:
    print(f"pilotq: {plain(message)}", file=sys.stderr, flush=True)


def show(text: str = "") -> None:
    print(plain(text))


def show_json(value: Any) -> None:
    print(json.dumps(value))


def show_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Prints a table. Column widths come from the first 500 rows, so that the rest can be streamed."""
    texts = (["-" if cell is None else f"{cell:,}" if type(cell) is int else str(cell) for cell in row] for row in rows)
    first = [[name.upper() for name in header], *itertools.islice(texts, 500)]
    widths = [max(len(row[column]) for row in first) for column in range(len(header))]
    for row in itertools.chain(first, texts):
        show("  ".join(cell.replace("\n", " ").ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def complete_batch(context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    """Returns the batch names that start with `typed`. It never starts a server."""
    from ..config.settings import load_settings
    from ..ledger.reader import Reader
    from ..ledger.store.connection import Store
    from ..servers import service

    try:
        contact = service.running(load_settings(context.meta.get("config")))
        batches = Reader(Store(contact, reply_seconds=2)).batches() if contact else []
    except PilotqError:
        return []
    return [batch.name for batch in batches if batch.name.startswith(typed)]
