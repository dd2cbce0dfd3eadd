"""Runs the commands of `--on-end` and `--on-stall`."""

import json
import logging
import os
import subprocess
import time
from pathlib import Path
from typing import Any

from ..config.errors import BadInput
from ..config.login import login_environment
from ..ledger.leader import Leader
from ..ledger.reader import Reader
from ..model.states import JobState
from .blocks.planner_input import PlannerInput
from .hold_ups import hold_up
from .worker import Worker

log = logging.getLogger(__name__)

_COUNTS = ("total", JobState.DONE, JobState.FAILED, JobState.CANCELLED, JobState.SKIPPED)
# Only one shell can create the log. So a scheduler that died before it could tell the ledger causes no second run.
_ONCE = 'set -C; exec 2>/dev/null; exec >"$1" || exit 0; exec 2>&1; set +C; umask "$2"; cd "$3" && exec "$0" -c "$4"'
_START_SECONDS = 10.0


def remove_hook_logs(home: Path, batch: str) -> None:
    for path in _log_folder(home).glob("*.log"):
        if path.name.rsplit("-", 2)[0] == batch:
            path.unlink(missing_ok=True)


def _log_folder(home: Path) -> Path:
    return home / "logs" / "on-end"


class HookRunner(Worker):
    def __init__(self, leader: Leader, home: Path) -> None:
        super().__init__("commands of --on-end and --on-stall")
        self._leader, self._folder = leader, _log_folder(home)
        self._running: dict[subprocess.Popen[bytes], Path] = {}

    def step(self) -> float:
        for batch in self._leader.stalls_due():
            self._leader.stalled(batch, self._why_stalled(batch))
        for stored in self._leader.hooks_due():
            self._start(json.loads(stored))
            self._leader.hook_run(stored)
        for process in [process for process in self._running if process.poll() is not None]:
            if (path := self._running.pop(process)) and process.returncode:
                log.warning("a batch's command exited with %d; its output is in %s", process.returncode, path)
        return 1

    def _why_stalled(self, name: str) -> str:
        reader = Reader(self._leader.store)
        batch = reader.batch(name)
        if found := batch and hold_up(PlannerInput.take(reader, reader.sites()), batch):
            return found.words
        if batch and batch.unfinished == batch.counts[JobState.WAITING]:
            return "its jobs run after jobs that have not ended"
        return (reader.scheduler() or {}).get("trouble") or "its jobs wait for room on the nodes, or under a limit"

    def _start(self, hook: dict[str, Any]) -> None:
        batch, on_end = hook["batch"], json.loads(hook["on_end"])
        context = on_end["context"]
        succeeded = hook[JobState.DONE] == hook["total"]
        counts = {name: hook[name] for name in _COUNTS}
        counts["unfinished"] = 2 * hook["total"] - sum(counts.values())
        env = dict(context["env"] if "env" in context else login_environment())
        env |= {f"PILOTQ_{name.upper()}": str(count) for name, count in counts.items()}
        state = "stalled" if "stalled" in hook else "paused" if hook["paused"] else "done" if succeeded else "failed"
        env |= {"PILOTQ_BATCH": batch, "PILOTQ_STATE": state}
        env |= {"PILOTQ_REASON": hook["stalled"].replace("\0", "")} if "stalled" in hook else {}
        option = "--on-stall" if "stalled" in hook else "--on-end"
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self._folder / f"{batch}-{on_end['token']}-{hook['number']}.log"
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
        argv = [shell, "-c", _ONCE, shell, str(path), f"{context['umask']:o}", context["cwd"], on_end["command"]]
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, env=env, start_new_session=True)
        self._running[process], deadline = path, time.monotonic() + _START_SECONDS
        while not path.exists() and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        if not path.exists() and process.poll() is not None:
            raise BadInput(f"the command of {option} for {batch} waits, because {path} can't be written")
        log.info("%s: the command of %s has started; its output is in %s", batch, option, path)
