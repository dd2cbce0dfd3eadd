"""A folder of its own for a job with inputs or outputs. All of this may be slow, so it runs outside the main loop."""

import glob
import os
import shutil
from pathlib import Path

from ..config.site import Site
from ..config.streams import stream_path
from .job import Run, Stop


class Folders:
    def __init__(self, site: Site, workdir: Path, agent: str) -> None:
        self._workdir = workdir
        scratch = Path(os.path.expandvars(site.scratch)).expanduser() if site.scratch else workdir / "scratch"
        self.root = workdir / scratch / f"pilotq-{agent}"

    def prepare(self, run: Run) -> None:
        """Inputs are copied, so that a job that alters one harms no other."""
        folder = self.root / str(run.grant.ticket)
        run.folder = str(folder)
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir()
            for mirror, name in run.grant.files:
                source, target = self._workdir / "inputs" / mirror / name, folder / name
                target.parent.mkdir(parents=True, exist_ok=True)
                if source.is_dir():
                    shutil.copytree(source, target, dirs_exist_ok=True)
                else:
                    shutil.copy2(source, target)
        except OSError as error:
            run.stop = run.stop or Stop("failed", f"its inputs could not be put in its folder: {error}")

    def finish(self, run: Run) -> None:
        """Moves a successful run's outputs to where the scheduler collects them, and removes the rest."""
        assert run.folder
        try:
            if run.status == 0 and not run.stop:
                self._send(run, Path(run.folder), self._workdir / "outbox" / str(run.grant.ticket))
        except OSError as error:
            run.stop = Stop("failed", f"its outputs could not be stored: {error}")
        shutil.rmtree(run.folder, ignore_errors=True)

    def _send(self, run: Run, folder: Path, outbox: Path) -> None:
        grant, names = run.grant, set()
        for pattern in grant.spec.get("outputs", ()):
            found = [pattern] if (folder / pattern).exists() else glob.glob(pattern, root_dir=folder, recursive=True)
            if not found:
                run.stop = Stop("failed", f"it exited 0, but did not write its output {pattern}")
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
            if (folder / name).exists() and not (outbox / name).exists():  # else it went with a folder above it
                (outbox / name).parent.mkdir(parents=True, exist_ok=True)
                _carry(folder / name, outbox / name)


def _carry(source: Path, target: Path) -> None:
    """Links are replaced by what they point to, since that is about to be removed."""
    if source.is_dir():
        shutil.copytree(source, target, copy_function=_link_or_copy, ignore_dangling_symlinks=True)
    else:
        _link_or_copy(source, target)


def _link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        shutil.copy2(source, target)
