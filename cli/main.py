"""The `pilotq` command."""

import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

import click

from ..config.errors import PilotqError, unknown
from ..model.version import VERSION
from .common import config_option, say

# Each command's module is imported only when it is needed, so that a short run starts quickly.
_SECTIONS: dict[str, dict[str, tuple[str, ...]]] = {
    "Run jobs": {
        "running": ("run", "submit", "wait"),
        "parallel": ("parallel",),
        "changing": ("pause", "resume", "change", "cancel", "retry", "forget"),
    },
    "Look": {
        "listing": ("status", "batches", "jobs", "blocks", "usage"),
        "showing": ("show",),
        "explaining": ("why", "logs", "plan"),
        "dashboards": ("top", "web", "report"),
    },
    "Inside a job": {"inside": ("exec", "shell", "signal")},
    "Set up": {"setting_up": ("init", "import", "check", "login", "deploy"), "shims": ("shims",)},
    "Keep": {"keeping": ("backup", "restore", "repair", "archive")},
    "Servers": {"serving": ("up", "down", "scheduler", "agent", "env", "redis-cli"), "keeping": ("servers",)},
}
_MODULES = {name: module for modules in _SECTIONS.values() for module, names in modules.items() for name in names}
_ALL_MODULES = _MODULES | {"shim": "shims", "warm-shims": "shims"}  # Only the shims call these.


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _ALL_MODULES:
            return None
        members = vars(importlib.import_module(f".commands.{_ALL_MODULES[cmd_name]}", __package__)).values()
        return next((one for one in members if isinstance(one, click.Command) and one.name == cmd_name), None)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _ALL_MODULES and not args[0].startswith("-") and not ctx.resilient_parsing:
            raise unknown("command", args[0], _MODULES)
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, modules in _SECTIONS.items():
            commands = (self.get_command(ctx, name) for names in modules.values() for name in names)
            with formatter.section(title):
                formatter.write_dl([(f"{one.name:9}", one.get_short_help_str(66)) for one in commands if one])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(VERSION, message="pilotq %(version)s")
@config_option
def pilotq() -> None:
    """Run very many commands on batch clusters, and lose none.

    \b
    Examples:
      pilotq run jobs.txt
      pilotq run --each samples.csv -- blastp -query {file}
      pilotq why last

    Exit status: 0 all is well, 1 some job did not succeed, 2 bad input, 3 servers unreachable,
    124 `wait --timeout` ran out.
    """


def main(leave_at_once: Callable[[int], NoReturn] = os._exit) -> None:
    """Python's usual exit would try again to write what could not be written."""
    gc.set_threshold(200_000)  # Garbage collection during the imports would make a short command a fifth slower.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = pilotq.main(prog_name="pilotq", standalone_mode=False) or 0
        if sys.stdout:
            sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except PilotqError as error:
        say(str(error))
        status = error.exit_status
    except (click.Abort, KeyboardInterrupt):
        status = 128 + signal.SIGINT
    except BrokenPipeError:
        leave_at_once(128 + signal.SIGPIPE)
    except OSError as error:
        say(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        leave_at_once(1)
    gc.freeze()  # This skips garbage collection at exit, which would slow a short command down.
    sys.exit(status)
