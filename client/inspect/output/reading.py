"""Reads jobs' output from their agents' logs."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Iterator, Sequence

from ....config.errors import BadInput, PilotqError
from ....config.jobs.streams import stream_path
from ....model.output import Stream
from ....model.records import BlockRecord, JobRecord
from ....model.states import UNFINISHED, BlockState, JobState
from ....model.text import counted
from ....remote.connect import runner_for
from ....remote.output_log import WINDOW, LogReader
from ....remote.runner import LocalRunner, Runner
from ...session import Session

_FOLLOW_SECONDS = 0.2
_LINE_BYTES = 1 << 16


class Outputs:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._logs: dict[tuple[str, int], LogReader] = {}
        self._runners: dict[str, Runner] = {}

    def logged(self, job: JobRecord, streams: Sequence[Stream] | None = None) -> Iterator[tuple[int, bytes]]:
        """Yields what the job's latest run wrote to the log, in order, as pairs of stream and data."""
        if not job.has_current_run:
            return
        if "log_last" in job.fields:
            yield from self._log(job).run(int(job.fields["log_last"]), streams)
        elif job.state is not JobState.DONE and "exit_code" not in job.fields:
            yield from (piece for _, piece in self.written(job, int(job.fields["log_from"])))

    def read(self, job: JobRecord, stream: Stream) -> Iterator[bytes]:
        """Returns the data of one stream, from the log or from the file that the job named for it."""
        if stream.name.lower() in job.spec and job.has_current_run:
            return self._from_file(job, stream, 0)
        return (data for kind, data in self.logged(job, [stream]) if kind == stream)

    def read_streams(self, job: JobRecord, streams: Sequence[Stream]) -> Iterator[bytes]:
        """Yields what went to the log in the order written, and then the files that the job named for the streams."""
        files = _to_files(job, streams)
        if len(files) < len(streams):
            yield from (data for kind, data in self.logged(job) if kind in streams)
        for stream in files:
            yield from self.read(job, stream)

    def last_line(self, job: JobRecord) -> str | None:
        """Returns the last line of stdout that is not empty. A progress bar counts with its last state."""
        tail = b""
        with contextlib.suppress(PilotqError):  # One missing file must not end a listing.
            for data in self.read(job, Stream.STDOUT):
                tail = (tail + data[-_LINE_BYTES:])[-_LINE_BYTES:]
        return next((line.decode(errors="replace") for line in reversed(tail.splitlines()) if line.strip()), None)

    def follow(self, job: JobRecord, streams: Sequence[Stream]) -> Iterator[bytes]:
        """Yields the streams' data as it is written, until the job ends. Each new run is followed from its start."""
        run, position, reader, in_files = None, 0, self._session.reader, dict.fromkeys(_to_files(job, streams), 0)
        while True:
            if job.has_current_run and job.fields["run"] != run:
                run, position, in_files = job.fields["run"], int(job.fields["log_from"]), dict.fromkeys(in_files, 0)
            for stream in in_files if run else ():
                for data in self._from_file(job, stream, in_files[stream]):
                    in_files[stream] += len(data)
                    yield data
            for end, (kind, data) in self.written(job, position) if run and len(in_files) < len(streams) else ():
                position = end
                if kind in streams:
                    yield data
            if job.state not in UNFINISHED:
                return
            time.sleep(_FOLLOW_SECONDS)
            job = self._session.with_retry(functools.partial(reader.job, job.id)) or job

    def of_block(self, block: BlockRecord, *, follow: bool) -> Iterator[bytes]:
        """Yields the output of a block's script and agents."""
        runner, position = self.runner(block.site), 0
        while True:
            try:
                while data := runner.read(f"{runner.site.workdir}/blocks/{block.id}.log", position, WINDOW):
                    position += len(data)
                    yield data
            except FileNotFoundError:
                if not follow or block.state is BlockState.ENDED:
                    raise PilotqError(f"the block {block.id} has no log: {block.to_json()['reason']}") from None
            if not follow or block.state is BlockState.ENDED:
                return
            time.sleep(_FOLLOW_SECONDS)
            block = self._session.with_retry(functools.partial(self._session.reader.block, block.id)) or block

    def runner(self, site: str) -> Runner:
        if site not in self._runners:
            self._runners[site] = runner_for(self._session.reader.all_sites()[site], self._session.settings.home)
        return self._runners[site]

    def _log(self, job: JobRecord) -> LogReader:
        agent = job.fields["agent"]
        # A reader keeps its place in the log, so threads can't share one.
        if not (log := self._logs.get(key := (agent, threading.get_ident()))):
            if len(self._logs) >= 32:
                self._logs.clear()
            site, path = self._session.reader.log_of(job.batch, agent)
            log = self._logs[key] = LogReader(self.runner(site).read, path)
        return log

    def written(self, job: JobRecord, position: int) -> Iterator[tuple[int, tuple[int, bytes]]]:
        """Yields the position after each record, with its stream and data. Any but its own output is left empty."""
        log, ticket, last = self._log(job), int(job.fields["run"]), float(job.fields.get("log_last", "inf"))
        while position <= last and (record := log.record(position)):
            is_own = record.ticket == ticket and record.stream != Stream.VALUE
            data = log.span(record.start, record.size) if is_own else b""
            if is_own and len(data) < record.size:
                return
            position = record.start + record.size
            yield position, (record.stream if is_own else 0, data)

    def _from_file(self, job: JobRecord, stream: Stream, position: int) -> Iterator[bytes]:
        name = stream_path(job.spec[stream.name.lower()], job.id, int(job.fields["attempts"]))
        # After a restore, a log may be on this machine although its job ran elsewhere.
        block = self._session.reader.block(job.fields["block"])
        runner = self.runner(block.site if block else self._session.reader.log_of(job.batch, job.fields["agent"])[0])
        folder = self._session.reader.folder_of(job)
        if job.shape.staged and not os.path.isabs(name):
            runner = LocalRunner(runner.site)
        elif runner.site.ssh:
            folder = os.path.join(runner.site.workdir, job.spec.get("cwd", ""))
        try:
            while data := runner.read(os.path.join(folder, name), position, WINDOW):
                position += len(data)
                yield data
        except FileNotFoundError:
            if job.state not in UNFINISHED:
                raise PilotqError(f"its {stream.name.lower()} went to {name}, which is not in {folder}") from None


def _to_files(job: JobRecord, streams: Sequence[Stream]) -> list[Stream]:
    """Returns the streams that go to files. Two that share a file count as one."""
    return list({job.spec[name]: stream for stream in streams if (name := stream.name.lower()) in job.spec}.values())


def attempt_of(job: JobRecord, attempt: int | None) -> JobRecord:
    """Returns the record from which to read that attempt's output. None stands for the latest."""
    if attempt is None:
        return job
    attempts = int(job.fields.get("attempts", 0))
    if not 1 <= attempt <= attempts:
        raise BadInput(f"{job.id} has had {counted(attempts, 'attempt')}, so there is no attempt {attempt}")
    if not (found := job.at_attempt(attempt)):
        raise PilotqError(f"attempt {attempt} of {job.id} is no longer recorded")
    files = [job.spec[name] for name in ("stdout", "stderr") if name in job.spec]
    if attempt < attempts and (path := next((path for path in files if "{attempt}" not in path), None)):
        raise PilotqError(
            f"a later attempt of {job.id} has overwritten {path}; put {{attempt}} in its name to keep each"
        )
    return found
