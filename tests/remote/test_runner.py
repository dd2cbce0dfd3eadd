"""Commands and files on this machine."""

import psutil
import pytest

from pilotq.config.site import Site
from pilotq.remote.errors import SiteError
from pilotq.remote.runner import LocalRunner
from support.basics import wait_for

runner = LocalRunner(Site("a"))


def test_outcomes():
    assert runner.run(["sh", "-c", r"cat; printf '\377' >&2; exit 3"], b"in") == (3, "in", "\ufffd")
    assert runner.run(["sh", "-c", "kill -9 $$"]).status == 137
    assert runner.run(["no-such-command"]) == (127, "", "no-such-command: command not found")


@pytest.mark.slow
def test_a_hung_command_is_killed_with_its_children():
    with pytest.raises(SiteError, match=r"sh gave no answer in 1s \(command_timeout\): \d+") as raised:
        runner.run(["sh", "-c", "sleep 60 & echo $! >&2; wait"], timeout=1)

    def dead():
        try:
            return psutil.Process(int(str(raised.value).split()[-1])).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(dead, timeout=10)


def test_files(tmp_path):
    path = str(tmp_path / "a" / "b")
    runner.write(path, b"0123456789")
    assert [runner.read(path, *part) for part in ((2, 3), (-2,), (-99, 1))] == [b"234", b"89", b"0"]
    runner.remove(path, path)
    with pytest.raises(FileNotFoundError):
        runner.read(path)
