"""A short trial. $FAULT_SEED picks another; `python -m benchmarks.soak` runs long ones, with every kind of fault."""

import os

import pytest

from support.faults.trial import run_trial, schedule

SEED = int(os.environ.get("FAULT_SEED", 1))
KINDS = ("kill scheduler", "kill redis", "kill block", "signal block", "cut connections", "memory alarm", "fill disk")

pytestmark = pytest.mark.slow


@pytest.mark.timeout(900)
def test_no_fault_loses_doubles_or_misorders_a_job(tmp_path):
    outcome = run_trial(tmp_path, SEED, schedule(SEED, len(KINDS), KINDS), wave_size=100)
    assert not outcome.verdict.problems
    assert len(outcome.recoveries) >= len(KINDS) - 1
