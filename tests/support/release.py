"""Runs the code of an earlier release, taken from the repository's history."""

import io
import subprocess
import tarfile

import pytest

from .basics import ROOT

FIRST_RELEASE, SECOND_RELEASE = "60bf6a1", "ae07bde"


class Installation:
    """The lab runs the release until `upgrade` is called, which replaces its files as pip would."""

    def __init__(self, lab, commit=FIRST_RELEASE):
        self._package = lab.dir.parent / "site-packages" / "pilotq"
        try:
            archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError):
            pytest.skip(f"this needs git, and the commit {commit} in the repository's history")
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extraction_filter = lambda member, _: member  # Python 3.11.2 has no `filter`.
            files.extractall(self._package)
        lab.env["PYTHONPATH"] = str(self._package.parent)

    def upgrade(self):
        self._package.rename(self._package.with_name("removed"))
        self._package.symlink_to(ROOT)
