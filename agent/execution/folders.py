"""Gives a job with inputs or outputs a folder of its own. This may be slow, so it runs outside the main loop."""

import contextlib
import errno
import fnmatch
import functools
import glob
import os
import shutil
import stat
from pathlib import Path

from ...config.jobs.streams import stream_path
from ...config.site import Site
from ...ledger.sync import SHARED
from ...model.reasons import Why
from ...model.states import RunOutcome
from ..run import Run, Stop, failure
from .shared_inputs import LEAST_BYTES, Copy, SharedInputs, has_complained


class Folders:
    def __init__(self, site: Site, workdir: Path, agent: str) -> None:
        self._workdir = workdir
        scratch = Path(os.path.expandvars(site.scratch)).expanduser() if site.scratch else workdir / "scratch"
        self.root = workdir / scratch / f"pilotq-{agent}"
        self._shared = SharedInputs(self.root / "shared")
        self._linked: dict[Run, list[tuple[Copy, Path]]] = {}

    def prepare(self, run: Run) -> None:
        """Inputs are copied or read-only, so that a job that alters one harms no other."""
        folder = self.root / str(run.grant.ticket)
        run.folder = str(folder)
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir()
            self._shared.remove_unused()
            for mirror, name, *more in run.grant.files:
                source, target = self._workdir / "inputs" / mirror / name, folder / name
                target.parent.mkdir(parents=True, exist_ok=True)
                place = functools.partial(self._place, run, is_shared=SHARED in more[1:])
                if source.is_dir():
                    shutil.copytree(source, target, dirs_exist_ok=True, copy_function=place)
                else:
                    place(source, target)
        except OSError as error:
            run.stop = run.stop or failure(Why.INPUTS_NOT_PLACED(error=str(error)))

    def _place(self, run: Run, source: str | Path, target: str | Path, *, is_shared: bool) -> None:
        if os.path.lexists(target):  # Two of a job's patterns may match one file.
            return
        if is_shared and _may_share(run, Path(target)) and os.path.getsize(source) >= LEAST_BYTES:
            copy = self._shared.take(Path(source))
            try:
                copy.link(Path(target))
            except OSError:  # The disk may be full, or may have no hard links.
                self._shared.release(copy)
                self._shared.remove_unused(at_once=True)
            else:
                self._linked.setdefault(run, []).append((copy, Path(target)))
                return
        shutil.copy2(source, target)

    def _release_shared(self, run: Run) -> None:
        linked = self._linked.pop(run, [])
        are_intact = [copy.unlink(target) for copy, target in linked]
        for copy, _ in linked:
            self._shared.release(copy)
        may_rerun = not run.stop or run.stop.reason.code is Why.OUTPUT_MISSING
        if linked and may_rerun and (not all(are_intact) or has_complained(run.stderr_tail)):
            run.stop = Stop(RunOutcome.PREEMPTED, Why.NEEDS_OWN_INPUTS())

    def finish(self, run: Run) -> None:
        """Moves a successful run's outputs to where the scheduler collects them, and removes the rest."""
        assert run.folder
        outbox = self._workdir / "outbox" / str(run.grant.ticket)
        try:
            if run.status == 0 and not run.stop:
                self._send(run, Path(run.folder), outbox)
        except OSError as error:
            run.stop = failure(Why.OUTPUTS_NOT_STORED(error=str(error)))
        self._release_shared(run)
        if run.stop:
            _remove(outbox)
        _remove(run.folder)

    def _send(self, run: Run, folder: Path, outbox: Path) -> None:
        grant, names = run.grant, set()
        for pattern in grant.spec.get("outputs", ()):
            found = [pattern] if (folder / pattern).exists() else glob.glob(pattern, root_dir=folder, recursive=True)
            if not found:
                run.stop = failure(Why.OUTPUT_MISSING(pattern=pattern))
                return
            names.update(found)
        streams = (
            stream_path(grant.spec[key], grant.id, grant.attempt) for key in ("stdout", "stderr") if key in grant.spec
        )
        names.update(name for name in streams if not os.path.isabs(name))
        outbox.parent.mkdir(mode=0o700, exist_ok=True)
        shutil.rmtree(outbox, ignore_errors=True)
        outbox.mkdir()
        for name in sorted(map(Path, names)):
            if (folder / name).exists() and not (outbox / name).exists():  # It may have gone with its folder.
                for parent in reversed(name.parents[:-1]):
                    _make_like(folder / parent, outbox / parent)
                _link_or_copy(folder / name, outbox / name)
        # `cp` gives a new file the mode of its original, which was read-only only because it was shared.
        modes = {copy.mode for copy, _ in self._linked.get(run, ())}
        for path in (path for path in outbox.rglob("*") if path.stat().st_mode in modes) if modes else ():
            path.chmod(stat.S_IMODE(path.stat().st_mode) | stat.S_IWUSR)


def _may_share(run: Run, target: Path) -> bool:
    """A job that wants to change a shared input runs again with copies of its own, so it must be able to."""
    if run.grant.attempt > 1 or run.shape.once:
        return False
    name = target.relative_to(str(run.folder))
    outputs = [os.path.normpath(pattern).replace("**/", "*") for pattern in run.grant.spec.get("outputs", ())]
    return not any(fnmatch.fnmatchcase(str(path), pattern) for path in (name, *name.parents) for pattern in outputs)


def _make_like(original: Path, folder: Path) -> None:
    """The folder gets the mode that the job gave the original, but stays writable so that it can be filled."""
    folder.mkdir(exist_ok=True)
    folder.chmod(stat.S_IMODE(original.stat().st_mode) | stat.S_IRWXU)


def _link_or_copy(source: Path, target: Path, above: frozenset[Path] = frozenset()) -> None:
    """Links are replaced by what they point to, since that is about to be removed."""
    real = Path(os.path.realpath(source))
    if not (real.is_dir() or real.is_file()) or real in above:
        if not above:
            raise OSError(f"{source.name} is neither a file nor a folder")
    elif not os.access(real, os.R_OK):  # An unreadable file would stop every transfer that it is part of.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(source))
    elif real.is_dir():
        _make_like(real, target)
        for entry in source.iterdir():
            _link_or_copy(entry, target / entry.name, above | {real})
    else:
        # A file that has another link may be an input that other jobs are reading.
        with contextlib.suppress(OSError):
            if real.stat().st_nlink == 1:
                os.link(real, target)
                return
        shutil.copy2(real, target)


def _remove(folder: str | Path) -> None:
    """Removes the folder, even if a job has made parts of it read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.exists(folder):
        with contextlib.suppress(OSError):
            os.chmod(folder, 0o700)
            for parent, names, _ in os.walk(folder):
                for path in (Path(parent, name) for name in names):
                    if not path.is_symlink():
                        path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
