"""Paths, and waiting on a condition."""

import os
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def outside_data(name):
    """A file or folder of data that is not ours to ship. The test is skipped without it."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"no outside data at ../shared/{name}")
    return path


def wait_for(condition, what="the condition", timeout=60, interval=0.05):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(interval)
    return value


def examples(count):
    """Returns how many random examples a test tries. `pytest -m fast` tries a tenth of them."""
    return max(count // 10, 1) if os.environ.get("FEWER_EXAMPLES") else count
