"""The command `parallel`."""

import contextlib
import itertools
import os
import shlex
import sys
from typing import Any

import click

from ...client.session import Session
from ...client.submit.submitting import BatchOptions, batch_name, on_change_of, submit
from ...client.submit.target import SubmitTarget
from ...compat.parallel import joblog
from ...compat.parallel.command import Style
from ...compat.parallel.following import follow
from ...compat.parallel.halting import read_halt
from ...compat.parallel.inputs import InputOptions
from ...compat.parallel.line import Line, read_delay, read_jobs_limit, read_timeout, tagged_line, unescaped
from ...compat.parallel.pacing import Pacer
from ...compat.parallel.results import ResultFiles
from ...config.errors import BadInput, PilotqError
from ...config.jobs.fields import check_fields
from ...config.site import HERE
from ...ledger.submitting.submission import Hold
from ...model.reasons import Why
from ...model.records import BatchRecord, JobRecord
from ...model.states import JobState
from ...model.text import counted
from ..common import config_option, say, settings
from ..echo import Echo
from ..job_options import field_options, given_fields, stale_options
from ..progress import Progress
from .running import wait_reason

_ERROR = 255  # Any lower status is a count of failed jobs.
_FIELDS = (
    *("cores", "memory", "gpus", "nodes", "tasks", "time", "priority", "sites", "uses", "grow_memory"),
    *("after", "after_any", "cwd", "setup", "container", "reads", "inputs", "checkpoint"),
)
_WITHOUT_EFFECT = ("--will-cite", "--no-notice", "--gnu", "--group")


class _Parallel(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, [*shlex.split(os.environ.get("PARALLEL", "")), *args])
        except click.NoSuchOption as error:
            say(f"the option {error.option_name} is not supported; `pilotq parallel --help` lists those that are")
        except click.UsageError as error:
            say(error.format_message())
        except ValueError:
            say("$PARALLEL holds options for parallel, and has a quote that is not closed")
        raise click.exceptions.Exit(_ERROR)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PilotqError as error:
            say(str(error))
            return _ERROR


@click.command(cls=_Parallel, context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, metavar="[COMMAND] [::: VALUE... | :::: FILE...]...")
@click.option("-a", "--arg-file", multiple=True, metavar="FILE", help="Read values from this file.")
@click.option("-0", "--null", is_flag=True, help="Input values are separated by NUL, as from find -print0.")
@click.option("-d", "--delimiter", metavar="TEXT", help="Input values are separated by this text.")
@click.option("-C", "--colsep", "--col-sep", metavar="REGEX", help="Split each value into {1}, {2} and so on.")
@click.option("--header", metavar=":", help="The first value of each source names its columns.")
@click.option("--link", "--xapply", is_flag=True, help="Take one value from each source, and not all combinations.")
@click.option("-r", "--no-run-if-empty", is_flag=True, help="Skip blank values.")
@click.option("-n", "--max-args", type=click.IntRange(0), metavar="N", help="Give each job up to N values.")
@click.option(
    "-N",
    "--max-replace-args",
    type=click.IntRange(0),
    metavar="N",
    help="Like -n, but repeat the word that holds {} for each value.",
)
@click.option("-X", "in_context", is_flag=True, help="Give each job many values, and repeat the word that holds {}.")
@click.option("-m", "many", is_flag=True, help="Give each job many values.")
@click.option("--shuf", is_flag=True, help="Take the values in random order.")
@click.option("-I", "replace", default="{}", metavar="TEXT", help="Use this text as the placeholder instead of {}.")
@click.option("-q", "--quote", is_flag=True, help="Quote the command, so that the shell does not interpret it.")
@click.option("-j", "-P", "--jobs", "--max-procs", metavar="N", help="Run at most N jobs at a time.")
@click.option("-k", "--keep-order", is_flag=True, help="Print the output in the order of the input.")
@click.option("--delay", metavar="SECONDS", help="Start a job this long after the one before it.")
@click.option("--line-buffer", "--linebuffer", "--lb", is_flag=True, help="Print each line as soon as it is written.")
@click.option("-t", "--verbose", is_flag=True, help="Print each command to stderr, before its output.")
@click.option("-v", "with_command", is_flag=True, help="Print each command to stdout, before its output.")
@click.option("--bar", "--eta", "--progress", is_flag=True, help="Show the progress, also where stderr is no terminal.")
@click.option("--results", "--res", metavar="FOLDER", help="Write each job's output to files, and do not print it.")
@click.option("--tag", is_flag=True, help="Start each line of output with the job's values.")
@click.option("--tagstring", "--tag-string", metavar="TEXT", help="Start each line of output with this.")
@click.option(
    "--halt",
    "--halt-on-error",
    metavar="now|soon,fail=N",
    help="Stop after N jobs have failed. Write success=N or done=N to count those instead.",
)
@click.option("--retries", "tries", type=click.IntRange(0), metavar="N", help="Try a job up to N times in all.")
@click.option("--timeout", "kill_after", metavar="SECONDS", help="Kill and fail a job that has run this long.")
@click.option("--joblog", "log", metavar="FILE", help="Write a line to this file for each job that ends.")
@click.option("--resume", is_flag=True, help="Skip the jobs that are in the --joblog file.")
@click.option("--resume-failed", is_flag=True, help="Skip only the jobs that the --joblog file lists as successful.")
@click.option("--dry-run", "--dryrun", is_flag=True, help="Print the commands, and run nothing.")
@click.option(
    "--env", "variables", multiple=True, metavar="NAME[=VALUE]", help="Set an environment variable for the jobs."
)
@click.option(*_WITHOUT_EFFECT, is_flag=True, hidden=True, expose_value=False)
@field_options(_FIELDS)
@click.option("--batch", metavar="NAME", help="Name the batch. Jobs that it already has are not run again.")
@stale_options[0]
@stale_options[1]
@click.option(
    "--here/--not-here", default=None, help="Whether to use the nodes of the batch job that this command runs in."
)
@config_option
def parallel(words: tuple[str, ...], **options: Any) -> int:
    """Run a GNU parallel command line as pilotq jobs.

    The command may hold {}, {.}, {/}, {//}, {/.}, {#} and {1}. The exit status is the number of failed jobs, up to 101,
    or 255 for any other error.

    \b
    Examples:
      pilotq parallel gzip ::: *.log
      pilotq parallel --cores 4 --joblog done.log --resume align {} '>' {/.}.sam :::: reads.txt
    """
    resumes = options["resume"] or options["resume_failed"]
    if resumes and not options["log"]:
        raise BadInput("--resume needs a --joblog FILE, which tells it what has run")
    if resumes and options["shuf"]:
        raise BadInput("--resume goes by the jobs' numbers, which --shuf changes; shuffle the input once, with shuf")
    skipped = joblog.logged_jobs(options["log"], with_failed=not options["resume_failed"]) if resumes else set()
    halt, limit, fields = read_halt(options["halt"]), read_jobs_limit(options["jobs"]), _fields(options)
    line, delay = _line(words, options, limit), read_delay(options["delay"])
    pattern = options["results"]
    results = None if pattern is None else ResultFiles(pattern, line.columns, options["replace"])
    if options["dry_run"]:
        sys.stdout.buffer.writelines(line.shown(skipped))
        return 0
    target, name = SubmitTarget(settings(), say, options["here"]), batch_name(options["batch"], line.title)
    new_jobs = line.jobs(({"sites": [HERE]} if target.here else {}) | fields, skipped, Hold(bool(delay)), results)
    with joblog.open_log(options["log"]) if options["log"] else contextlib.nullcontext() as log:
        if first := next(new_jobs, None):
            limits = BatchOptions(max_fails=halt and halt.max_fails, max_running=limit)
            on_change = on_change_of(update=options["update"], keep_stale=options["keep_stale"])
            every = itertools.chain([first], new_jobs)
            submit(lambda: target.session, target.sites(), name, every, options=limits, on_change=on_change)
        if log:
            joblog.begin(log, keep=resumes or options["log"].startswith("+"))
        if not first:
            say("every job is already in the log" if skipped else "the input is empty, so there is no job")
            return 0
        return _run(target, name, _Printer(target.session, name, line, results, options), delay, halt=halt, log=log)


def _fields(options: dict[str, Any]) -> dict[str, Any]:
    # A bare name needs nothing, because jobs get the whole environment.
    fields = given_fields(options | {"env": tuple(pair for pair in options["variables"] if "=" in pair)})
    fields |= {"retries": max((options["tries"] or 1) - 1, 0), "timeout": read_timeout(options["kill_after"])}
    check_fields(fields)
    return fields


def _line(words: tuple[str, ...], options: dict[str, Any], limit: int | None) -> Line:
    if options["header"] not in (None, ":"):
        raise BadInput("--header with a pattern is not supported; write `--header :`")
    if "" in (options["replace"], options["delimiter"]):
        raise BadInput("-I and -d need a text that is not empty")
    counts_in_context = options["max_replace_args"] is not None
    in_context, fills = counts_in_context or options["in_context"], options["in_context"] or options["many"]
    slots = sys.maxsize if options["jobs"] == "0" else limit or len(os.sched_getaffinity(0))
    inputs = InputOptions(
        files=options["arg_file"],
        delimiter="\0" if options["null"] else unescaped(options["delimiter"] or "\n"),
        colsep=options["colsep"],
        header=options["header"] is not None,
        link=options["link"],
        skip_empty=options["no_run_if_empty"],
        per_job=options["max_replace_args" if counts_in_context else "max_args"],
        shuffle=options["shuf"],
        slots=slots if fills else None,
    )
    tag = unescaped(options["tagstring"]) if options["tagstring"] else "" if options["tag"] else None
    return Line(words, inputs, Style(options["replace"], options["quote"], in_context), tag, say)


class _Printer:
    def __init__(
        self, session: Session, batch: str, line: Line, results: ResultFiles | None, options: dict[str, Any]
    ) -> None:
        self._session, self._batch, self._line, self._results, self._options = session, batch, line, results, options
        self._announced: set[str] = set()
        self.echo, self.progress = Echo(session, batch), Progress(self._explain, is_asked_for=options["bar"])
        self.keeps_order: bool = options["keep_order"]
        # The lines of a try that fails could not be taken back.
        self.is_live: bool = options["line_buffer"] and not results and (options["tries"] or 1) == 1

    def show(self, job: JobRecord) -> int:
        with self.progress.aside():
            self._announce(job)
            size = self._save(job, self._results) if self._results else self.echo.show(job, self._line.tag(job))
            if (reason := job.reason) and reason.code is not Why.EXITED and job.state is not JobState.DONE:
                say(f"{job.id} {job.state}: {reason}")
        return size

    def show_running(self, job: JobRecord) -> None:
        with self.progress.aside():
            self._announce(job)
            self.echo.show_new_lines(job, self._line.tag(job))

    def _announce(self, job: JobRecord) -> None:
        wanted = (self._options["verbose"], sys.stderr), (self._options["with_command"], sys.stdout)
        for stream in (stream for is_wanted, stream in wanted if is_wanted and job.id not in self._announced):
            stream.buffer.write(tagged_line(job.spec["command"], self._line.tag(job) if stream is sys.stdout else b""))
            stream.buffer.flush()
        self._announced.add(job.id)

    def _save(self, job: JobRecord, results: ResultFiles) -> int:
        try:
            return results.write(int(job.id.partition("/")[2]), self.echo.output.rest(job))
        except (OSError, PilotqError) as error:
            say(f"the output of {job.id} can't be saved: {error}. `pilotq logs {job.id}` prints it")
            self.echo.has_gaps = True
            return 0

    def _explain(self) -> str:
        counts = self._session.batch(self._batch).counts
        is_delayed = self._options["delay"] and not counts[JobState.READY] and not counts[JobState.QUEUED]
        return "" if is_delayed else wait_reason(self._session, self._batch)


def _run(target: SubmitTarget, name: str, printer: _Printer, delay: float, **how: Any) -> int:
    session, pacer = target.session, None

    def tick(record: BatchRecord) -> None:
        nonlocal pacer
        printer.progress.update(record)
        if not record.settled:
            target.check()
        if delay:  # By now, the jobs of an interrupted run are waiting again.
            pacer = pacer or Pacer(session, name, delay)
            pacer.check()

    try:
        target.open()
        with contextlib.closing(printer.progress):
            how |= {
                "keep_order": printer.keeps_order,
                "show_running": printer.show_running if printer.is_live else None,
            }
            status = follow(session, name, show=printer.show, tick=tick, **how)
        return _ERROR if printer.echo.has_gaps else status
    except (KeyboardInterrupt, BrokenPipeError):
        say(f"cancelled {counted(session.editor.cancel_batch(name), 'job')}")
        raise
    finally:
        if pacer:
            pacer.close()
        target.close()
