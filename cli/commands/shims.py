"""The command `shims`, and the hidden commands that those call."""

import functools
import importlib
import io
import shlex
import sys
from pathlib import Path

import click

from ...compat.slurm.backend import Backend
from ...compat.slurm.folder import NAMES, install_shims
from ...compat.slurm.main import run_shim
from ...compat.slurm.warm import server
from ..common import config_option, say, settings, show


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path())
@config_option
def shims(folder: str) -> None:
    """Write stand-ins for sbatch, squeue and so on that use pilotq.

    With DIR first on PATH, a tool that submits to Slurm submits to pilotq. The stand-ins (shims) always use the
    settings file that applies now. This command prints the shell line that sets PATH.

    \b
    Example:
      eval "$(pilotq shims ~/pilotq-shims)"
      snakemake --executor slurm --jobs 500
    """
    loaded = settings()
    path = install_shims(folder, loaded)
    say(f"the shims in {path} use {loaded.path or 'no settings file, so their jobs run on this machine'}")
    show(f'export PATH={shlex.quote(str(path))}:"$PATH"')


class _Verbatim(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = args[1:]
        return super().parse_args(ctx, args[:1])


@click.command(cls=_Verbatim, hidden=True)
@click.argument("name", type=click.Choice(NAMES))
def shim(name: str) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # Tools read paths from the output, byte for byte.
    backend = Backend(settings, say)
    status = run_shim(name, click.get_current_context().meta["arguments"], backend)
    if home := backend.lasting_home():
        server.start(["warm-shims", str(home)])
    return status


@click.command(name="warm-shims", hidden=True)
@click.argument("home", type=Path)
def warm_shims(home: Path) -> None:
    server.serve(home, functools.partial(importlib.import_module("..main", __package__).main, sys.exit))
