"""The arguments that describe jobs, which `run`, `submit` and `plan` share."""

import os
from collections import Counter
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ..config.errors import BadInput
from ..config.site import Site
from .common import say, settings

if TYPE_CHECKING:
    from ..client.submit.sources.choice import Source

F = TypeVar("F", bound=Callable[..., Any])

_FIELDS = {
    "name": ("NAME", "The job's name, such as '{stem}'."),
    "after": (
        "JOB|BATCH",
        "Start only after this job or batch has succeeded. It may be a pattern such as 'align-*'. May be repeated.",
    ),
    "after_any": ("JOB|BATCH", "Start only after this job or batch has ended, even if it failed. May be repeated."),
    "cwd": ("DIR", "The folder to run in."),
    "env": ("NAME=VALUE", "Set an environment variable for the job. May be repeated."),
    "cores": ("N", "How many cores the job needs on each of its nodes."),
    "memory": (
        "SIZE",
        "How much memory the job needs on each of its nodes, such as 8G. It is stopped if it uses more.",
    ),
    "grow_memory": (
        "FACTOR",
        "If a job runs out of memory, multiply --memory by this and rerun it, up to a whole node.",
    ),
    "gpus": ("N", "How many GPUs the job needs on each of its nodes, or a share of one GPU such as 0.25."),
    "uses": ("NAME=AMOUNT", "Use this much of a named resource, such as a licence. May be repeated."),
    "nodes": ("N", "How many whole nodes the job needs, for MPI programs."),
    "tasks": ("N", "How many processes srun or mpiexec starts, over all nodes. They share the cores evenly."),
    "time": ("DURATION", "The longest that you expect a job to run, such as 5m. It is for planning, and kills no job."),
    "timeout": ("DURATION", "Kill and fail the job when it has run this long."),
    "priority": ("N", "A number from -5 to 5. Jobs with a higher priority start first."),
    "retries": ("N", "How many more times to try a job that fails."),
    "retry_on": ("CODE,...", "Use the retries only after these exit codes."),
    "sites": ("SITE,...", "Run only at these sites."),
    "avoid": ("HOST", "Never run on this node."),
    "stdin": ("FILE", "Give the job this file as its stdin."),
    "stdout": ("FILE", "Write the job's stdout to this file. {name}, {batch}, {attempt} and {host} are filled in."),
    "stderr": ("FILE", "Write the job's stderr to this file."),
    "reads": ("PATH", "The job reads this file, folder or glob, which its command doesn't name. May be repeated."),
    "writes": ("PATH", "The job writes this file, folder or glob, and is stale if it is gone. May be repeated."),
    "inputs": ("PATH", "Copy this file, folder or glob to where the job runs. May be repeated."),
    "outputs": ("PATH", "Copy this file, folder or glob back when the job has succeeded. May be repeated."),
    "checkpoint": (
        "SIGNAL",
        "Send this signal, such as USR1, before the nodes' time runs out. The job then runs again.",
    ),
    "setup": ("LINE", "Run this in a login shell first, such as 'module load gcc'. May be repeated."),
    "container": ("IMAGE", "Run the job in this image, with Apptainer."),
}
_REPEATED = (
    *("after", "after_any", "env", "sites", "avoid", "reads", "writes", "inputs", "outputs", "uses", "setup"),
    "retry_on",
)
_ONLY_ONCE = {
    "array": "join the ranges with a comma, or multiply them with --param a=1-2 --param b=1-3",
    **dict.fromkeys(("each", "lines"), "join the files into one, or add values with --param"),
    "files": "submit each pattern by itself, or list the files with `ls ... | pilotq run --lines - ...`",
}

max_running_option = click.option(
    "--max-running", metavar="N", help="Run at most this many of the batch's jobs at a time; 0 removes the limit."
)

budget_options = (
    click.option("--max-core-hours", metavar="HOURS", help="Pause the batch before its jobs pass this; or `none`."),
    click.option("--max-gpu-hours", metavar="HOURS", help="The same, for GPU-hours."),
)

stale_options = (
    click.option("--update", is_flag=True, help="Run again the jobs that are changed or stale, and all after them."),
    click.option("--keep-stale", is_flag=True, help="Go on with the results that the batch has, even if stale."),
)


class TakesCommand(click.Command):
    """A command that takes a job's command line after `--`, which click would otherwise mistake for file names."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[cut + 1 :]
        if not ctx.resilient_parsing:
            self._check_repeats(ctx, args[:cut])
        return super().parse_args(ctx, args[:cut])

    def _check_repeats(self, ctx: click.Context, args: list[str]) -> None:
        """click keeps only the last value of a repeated option."""
        for option, count in Counter(self.make_parser(ctx).parse_args(args)[2]).items():
            if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                if option.name in _ONLY_ONCE:
                    raise BadInput(f"{option.opts[0]} may be given only once; {_ONLY_ONCE[option.name]}")
                say(f"{option.opts[-1]} is given {count} times, and only the last counts")

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[OPTIONS]", "FILE | - | -- COMMAND [ARG]..."]


def field_options(names: Collection[str] = tuple(_FIELDS)) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for name in reversed(list(names)):
            metavar, text = _FIELDS[name]
            function = click.option(
                f"--{name.replace('_', '-')}", metavar=metavar, help=text, multiple=name in _REPEATED
            )(function)
        return function

    return decorate


def job_arguments(function: F) -> F:
    function = field_options()(max_running_option(function))
    sweeps = (
        click.option(
            "--array", metavar="1-N[:STEP][%MAX]", help="Make a job for each number. Write {index} for the number."
        ),
        click.option(
            "--each",
            type=click.Path(),
            metavar="TABLE",
            help="Make a job for each row. Write a column's name in braces for its value, as in {sample}.",
        ),
        click.option(
            "--files",
            metavar="GLOB",
            help="Make a job for each matching file. Write {path}, {stem} or {base} for its name.",
        ),
        click.option(
            "--lines", type=click.Path(), metavar="FILE|-", help="Make a job for each line. Write {line} for the line."
        ),
        click.option(
            "--param",
            multiple=True,
            metavar="NAME=A,B|1-N",
            help="Make a job for each value. Write {NAME} for the value. Repeat the option to get every combination.",
        ),
    )
    for option in reversed(sweeps):
        function = option(function)
    return click.argument("paths", nargs=-1, type=click.Path())(function)


def given_fields(options: dict[str, Any]) -> dict[str, Any]:
    fields = {name: options[name] for name in _FIELDS if options.get(name) not in (None, ())}
    if "sites" in fields:
        fields["sites"] = [site.strip() for sites in fields["sites"] for site in sites.split(",")]
    if "env" in fields:
        for pair in fields["env"]:
            if "=" not in pair:
                raise BadInput(f"--env {pair[:40]}: write NAME=VALUE")
        for name, count in Counter(pair.partition("=")[0] for pair in set(fields["env"])).items():
            if count > 1:
                say(f"--env sets {name[:40]} {count} times, and only the last counts")
        fields["env"] = dict(pair.split("=", 1) for pair in fields["env"])
    if "uses" in fields:
        pairs = [
            (pair if "=" in pair else f"{pair}=1").split("=", 1) for text in fields["uses"] for pair in text.split(",")
        ]
        if len(uses := dict(pairs)) < len(pairs):
            raise BadInput("--uses names a resource twice; give each one once")
        fields["uses"] = uses
    return fields


def given_max_running(options: dict[str, Any]) -> str | None:
    stated: str | None = options["max_running"]
    in_array = given_source(options).max_running
    if stated is not None and "%" not in (options["array"] or ""):
        return stated  # It overrides a batch script's own limit.
    if None not in (stated, in_array) and stated != in_array:
        raise BadInput(f"--array allows {in_array} jobs at a time, and --max-running {stated}; give only one of them")
    return stated if in_array is None else in_array


def _sites() -> dict[str, Site]:
    from ..client.sites import declared_sites

    return declared_sites(settings())


def given_source(options: dict[str, Any]) -> "Source":
    """It is made only once, because it may have begun to read stdin."""
    from ..client.submit.sources.choice import Source

    meta, (file, *others) = click.get_current_context().meta, options["paths"] or [None]
    if "source" not in meta:
        sweeps = {name: options[name] for name in ("array", "each", "files", "lines")}
        command = [*others, *meta["command"]]
        meta["source"] = Source(file, command, **sweeps, params=options["param"], notify=say, sites=_sites)
    source: Source = meta["source"]
    if others and not options["files"] and not (os.path.isfile(file or "") and source.script):
        paths = " ".join(options["paths"])[:60]
        raise BadInput(f"give one file of jobs; to run one command, put -- before it: -- {paths}")
    return source
