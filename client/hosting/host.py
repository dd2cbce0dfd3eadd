"""What the servers' batch job runs. It takes the servers over, and submits its successor before its walltime."""

import argparse
import logging
import math
import signal
import sys
import time
from pathlib import Path

from ...config.errors import PilotqError
from ...servers import service
from ...servers.supervision.state import State, current_state
from . import server_job
from .policy import scheduler_argv
from .server_job import ServerJob

log = logging.getLogger("pilotq")

_LOOK_SECONDS, _RETRY_SECONDS = 0.2, 30.0
_LONGEST_LEAD = 6 * 3600.0


def serve(job: ServerJob, started: float) -> None:
    home, walltime = job.settings.home, job.system.walltime(job.site.max_block_time)
    deadline = started + job.site.usable_time(walltime)
    # The successor may wait long in the queue. It takes over as soon as it starts, so no time is paid for twice.
    successor_due = started + max(walltime / 2, walltime - _LONGEST_LEAD) if walltime else math.inf
    successors: set[str] = set()
    job.note_start()
    own = _start(job, replaces=state.number if (state := current_state(home)) else 0)
    while time.time() < deadline:
        state = current_state(home)
        if not job.has_started:  # A successor has removed its record, and is about to stop these servers.
            while own.supervisor.exists:
                time.sleep(_LOOK_SECONDS)
            return
        if not state or state.number != own.number or state.phase == "stopped":
            break
        if "supervisor" not in state.living():
            own = _start(job)
        if time.time() >= successor_due:
            successor_due = time.time() + max(_RETRY_SECONDS, job.site.poll_interval)
            try:
                server_job.ensure(job.settings, log.info, beside=job.name)
            except PilotqError as error:
                log.warning("%s", error)
            successors = {other.name for other in server_job.recorded(home)}
        time.sleep(_LOOK_SECONDS)
    else:
        log.warning("the walltime is near, and no successor has started; the blocks run on until one does")
        return
    job.forget()
    for other in server_job.recorded(home):
        if other.name in successors and not other.has_started:  # The servers were idle, or were told to stop.
            other.cancel()


def _start(job: ServerJob, replaces: int = 0) -> State:
    argv, mode = scheduler_argv(job.settings), service.Mode.TEMPORARY
    service.ensure_up(job.settings, argv, log.info, mode, in_allocation=True, replaces=replaces)
    state = current_state(job.settings.home)
    assert state
    return state


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m pilotq.client.hosting.host", description=__doc__)
    parser.add_argument("home", type=Path)
    parser.add_argument("name")
    parser.add_argument("--started", type=float, required=True)
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    jobs = {job.name: job for job in server_job.recorded(options.home)}
    if not (job := jobs.pop(options.name, None)):
        log.info("this job is no longer needed, or this node can't see %s", options.home)
        return 0
    for predecessor in (other for other in jobs.values() if other.has_started):
        predecessor.forget()
    try:
        serve(job, options.started)
    except PilotqError as error:
        log.error("%s", error)
        job.note_failure()
        return error.exit_status
    finally:
        if job.has_started:
            job.forget()
        service.leave(options.home)
    return 0


if __name__ == "__main__":
    sys.exit(main())
