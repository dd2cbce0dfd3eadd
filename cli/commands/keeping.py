"""The commands `backup`, `restore`, `repair`, `archive` and `servers`."""

from pathlib import Path

import click

from ...model.text import counted, format_size
from ..common import complete_batch, config_option, connect, say, settings, show

_file_argument = click.argument("file", type=click.Path(path_type=Path))


@click.command()
@_file_argument
@config_option
def backup(file: Path) -> None:
    """Copy all jobs and their output to a file, while they run.

    \b
    Example:
      pilotq backup monday.tar.gz
    """
    from ...client.control.backups import back_up

    back_up(settings(), file, say)
    say(f"wrote {file} ({format_size(file.stat().st_size)})")


@click.command()
@_file_argument
@config_option
def restore(file: Path) -> None:
    """Go back to a backup, here or in a new $PILOTQ_HOME.

    Run `pilotq down` first. What is there now is moved aside, and jobs that ended after the backup run again.

    \b
    Example:
      pilotq restore monday.tar.gz
    """
    from ...client.control import backups

    backups.restore(settings(), file, say)


@click.command()
@config_option
def repair() -> None:
    """Recover the jobs from a damaged file of Redis.

    It keeps a copy of the damaged file, and says what was lost.

    \b
    Example:
      pilotq repair
    """
    from ...client.control import repair

    for line in repair.repair(settings(), say):
        show(line)


@click.command()
@click.argument("batch", shell_complete=complete_batch)
@_file_argument
@config_option
@click.option("--keep", is_flag=True, help="Leave the batch in place, and write a copy.")
def archive(batch: str, file: Path, keep: bool) -> None:
    """Move a finished batch to an SQLite file, and free its memory.

    The table `jobs` has each job with its result and output, and `runs` has how each was made. The values of inherited
    variables are left out. One file can hold several batches.

    \b
    Example:
      pilotq archive night results.db
    """
    from ...client.control import archive

    record = (session := connect()).batch(batch)
    archive.archive(session, record, file, keep=keep)
    say(f"{'copied' if keep else 'moved'} {counted(record.total, 'job')} of {record.name} to {file}")


@click.group()
def servers() -> None:
    """Carry RabbitMQ and Redis to a machine with no internet.

    \b
    Examples:
      pilotq servers pack servers.tar.gz
      pilotq servers unpack servers.tar.gz
    """


@servers.command()
@_file_argument
def pack(file: Path) -> None:
    """Write RabbitMQ and Redis to one file, on a machine with internet.

    \b
    Example:
      pilotq servers pack servers.tar.gz
    """
    from ...servers.programs import pack

    pack.pack(file, say)
    say(f"wrote {file} ({format_size(file.stat().st_size)}); at the centre, run: pilotq servers unpack {file.name}")


@servers.command()
@_file_argument
def unpack(file: Path) -> None:
    """Install RabbitMQ and Redis from a file that `pack` wrote.

    They go to ~/.cache/pilotq, or to $XDG_CACHE_HOME/pilotq if you set that variable for all commands.

    \b
    Example:
      pilotq servers unpack servers.tar.gz
    """
    from ...servers.programs import pack

    say(f"installed RabbitMQ and Redis in {pack.unpack(file)}")
