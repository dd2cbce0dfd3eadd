"""The arguments that describe jobs, which `run`, `submit` and `plan` share."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ..config.errors import BadInput

if TYPE_CHECKING:
    from ..client.submit.sources.choice import Source

F = TypeVar("F", bound=Callable[..., Any])

_FIELDS = {
    "name": ("NAME", "The job's name, such as '{stem}'."),
    "after": ("JOB|BATCH", "Run after this is done. May be repeated."),
    "cwd": ("DIR", "The folder to run in."),
    "env": ("NAME=VALUE", "Add to the environment. May be repeated."),
    "cores": ("N", "Cores on each node."),
    "memory": ("SIZE", "Memory on each node, such as 8G. A job that uses more is stopped."),
    "gpus": ("N", "GPUs on each node."),
    "nodes": ("N", "Whole nodes, for MPI."),
    "tasks": ("N", "How many processes srun or mpiexec starts, over all nodes. They share the cores evenly."),
    "time": ("DURATION", "The longest expected run, such as 5m. It places a job, and never kills it."),
    "timeout": ("DURATION", "Kill and fail the job after so long."),
    "priority": ("N", "From -5 to 5; higher goes first."),
    "retries": ("N", "Further tries after the job's own failure."),
    "sites": ("SITE,...", "Run only at these sites."),
    "stdin": ("FILE", "Read this file."),
    "stdout": ("FILE", "Write stdout here; {name}, {batch} and {attempt} are filled in."),
    "stderr": ("FILE", "Write stderr here."),
    "inputs": ("PATH", "Carry this file, folder or glob to the job. May be repeated."),
    "outputs": ("PATH", "Carry this back. May be repeated."),
    "checkpoint": ("SIGNAL", "Send this signal ahead of the block's end, and then requeue the job."),
}
_REPEATED = ("after", "env", "sites", "inputs", "outputs")


class TakesCommand(click.Command):
    """A command that takes a job's command line after `--`, which click would otherwise mistake for file names."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[cut + 1 :]
        return super().parse_args(ctx, args[:cut])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[OPTIONS]", "FILE | - | -- COMMAND [ARG]..."]


def field_options(names: Collection[str] = tuple(_FIELDS)) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for name in reversed(list(names)):
            metavar, text = _FIELDS[name]
            function = click.option(f"--{name}", metavar=metavar, help=text, multiple=name in _REPEATED)(function)
        return function

    return decorate


def job_arguments(function: F) -> F:
    function = field_options()(function)
    function = click.option("--files", metavar="GLOB", help="One job for each file: {path}, {stem}.")(function)
    function = click.option("--each", type=click.Path(), metavar="TABLE", help="One job for each row: {column}.")(
        function
    )
    function = click.option("--array", metavar="1-N[:STEP]", help="One job for each number: {index}.")(function)
    return click.argument("paths", nargs=-1, type=click.Path())(function)


def given_fields(options: dict[str, Any]) -> dict[str, Any]:
    fields = {name: options[name] for name in _FIELDS if options.get(name) not in (None, ())}
    if "sites" in fields:
        fields["sites"] = [site.strip() for sites in fields["sites"] for site in sites.split(",")]
    if "env" in fields:
        for pair in fields["env"]:
            if "=" not in pair:
                raise BadInput(f"--env {pair[:40]}: write NAME=VALUE")
        fields["env"] = dict(pair.split("=", 1) for pair in fields["env"])
    return fields


def given_source(options: dict[str, Any]) -> "Source":
    from ..client.submit.sources.choice import Source

    paths = options["paths"]
    if len(paths) > 1 and not options["files"]:
        raise BadInput(f"give one file of jobs; to run one command, put -- before it: -- {' '.join(paths)[:60]}")
    command = click.get_current_context().meta["command"]
    return Source(paths[0] if paths else None, command, options["array"], options["each"], options["files"])
