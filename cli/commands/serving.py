"""The commands `up`, `down`, `scheduler`, `agent`, `env` and `redis-cli`."""

import os
import shlex
import sys
from typing import Any

import click

from ...config.units import parse_duration
from ...config.variables import without_secrets
from ..common import config_option, connect, say, settings


@click.command()
@config_option
def up() -> None:
    """Keep the servers and the scheduler up until `down`.

    Other commands start them as needed, and then they stop by themselves.

    \b
    Example:
      pilotq up
    """
    from ...client.control import lifecycle

    lifecycle.up(settings(), say)
    say("up")


@click.command()
@config_option
def down() -> int:
    """Release every block, keep every job, and stop the servers.

    \b
    Example:
      pilotq down
    """
    from ...client.control import lifecycle

    left = lifecycle.down(settings(with_sites=False), say)
    for block in left:
        say(f"{block.site} did not confirm the end of block {block.id} ({block.lrm_id}); cancel it there")
    say("down")
    return int(bool(left))


@click.command()
@config_option
def scheduler() -> None:
    """Run the scheduler in the foreground.

    If another one leads, this one stands by and takes over when that fails.

    \b
    Example:
      pilotq scheduler --config /etc/pilotq.toml
    """
    from ...client.control import lifecycle

    status = lifecycle.run_scheduler(settings(), say)
    sys.stderr.flush()
    os._exit(status)  # A normal exit could hang, because a thread may be waiting for a batch system.


@click.command()
@click.option("--site", required=True, help="The site whose jobs it takes.")
@click.option("--cores", type=click.IntRange(1), help="Offer so many cores, instead of those that were granted.")
@click.option("--walltime", metavar="DURATION", help="How long it may run, if the batch system doesn't say.")
@config_option
def agent(site: str, cores: int | None, walltime: str | None) -> None:
    """Run an agent in the foreground, as from your own batch script.

    \b
    Example:
      srun --ntasks-per-node=1 pilotq agent --site mine
    """
    from ...client.session import Purpose, Session
    from ...client.submit.target import agent_argv
    from ...lrm.allocation.current import current_allocation
    from ...servers.requirements import Mode, external_servers

    loaded, seconds = settings(), parse_duration(walltime) if walltime else None
    inside = current_allocation(os.environ) is not None
    mode = Mode.LASTING if loaded.broker.autostart and not loaded.broker.site else Mode.TEMPORARY
    how: dict[str, Any] = {"schedule": not external_servers(loaded), "mode": mode, "in_allocation": inside}
    session = Session(loaded, Purpose.WORK, say, **how)
    if not session.project.sites:
        session = Session(loaded, Purpose.SUBMIT, say, **how)
    argv = agent_argv(session, site, cores=cores, walltime=seconds)
    # Jobs can read their agent's environment, so the agent gets its secrets only from the contact file.
    os.execve(argv[0], argv, without_secrets(os.environ))


_URLS = ("PILOTQ_AMQP_URL", "PILOTQ_REDIS_URL")


@click.command()
@config_option
def env() -> None:
    """Print export lines with the servers' URLs, which are secret.

    \b
    Example:
      eval "$(pilotq env)"
    """
    from ...client.control.lifecycle import serving_session
    from ...ledger.projects import let_serve
    from ...queues.publisher import open_intake

    session = serving_session(settings(), say, lasting=True)
    let_serve(session.store, session.project)
    contact = session.store.contact
    open_intake(contact)
    for name, url in zip(_URLS, (contact.amqp, contact.redis), strict=True):
        print(f"export {name}={shlex.quote(url)}")


@click.command("redis-cli", context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("arguments", metavar="[ARGS]...", nargs=-1, type=click.UNPROCESSED)
@config_option
def redis_cli(arguments: tuple[str, ...]) -> None:
    """Open the ledger with redis-cli.

    \b
    Example:
      pilotq redis-cli hgetall pilotq:job:night/17
    """
    from ...servers import service

    argv, secrets = service.redis_cli(connect().store.contact, say)
    os.execve(argv[0], [*argv, *arguments], os.environ | secrets)
