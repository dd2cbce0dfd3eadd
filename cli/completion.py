"""Shell completion of batch names."""

import click

from ..config.errors import PilotqError


def complete_batch(context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    """Returns the batch names that start with `typed`. It never starts a server."""
    from ..config.settings import load_settings
    from ..ledger.connection import Store
    from ..ledger.reader import Reader
    from ..servers import service

    try:
        contact = service.running(load_settings(context.meta.get("config")))
        batches = Reader(Store(contact, reply_seconds=2)).batches() if contact else []
    except PilotqError:
        return []
    return [batch.name for batch in batches if batch.name.startswith(typed)]
