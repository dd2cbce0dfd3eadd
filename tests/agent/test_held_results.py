"""When a result may be reported, and when the end of the block may have caused it."""

import pytest

from pilotq.agent.reporting.held_results import HeldResults
from pilotq.agent.run import Run, Stop, failure
from pilotq.ledger.sync import Grant
from pilotq.model.reasons import Why
from pilotq.model.shape import Shape
from pilotq.model.states import RunOutcome

SIGNALLED = Stop(RunOutcome.PREEMPTED, Why.AGENT_SIGNALLED(name="SIGTERM"))
WALLTIME = Stop(RunOutcome.WALLTIME, Why.WALLTIME())


def ended(ran=9.0, hosts=(), **fields):
    """Returns a run that ended at the time 100."""
    grant = Grant("b/1", 1, {}, "", {}, 1, list(hosts), False, [])
    return Run(grant, "", Shape(), 0, started=100 - ran, ended=100, **{"status": 0} | fields)


def holding(run):
    held = HeldResults(in_allocation=True)
    assert held.hold(run, 100)
    return held


@pytest.mark.parametrize("fields", [{}, {"status": 3}, {"stop": failure(Why.OUTPUT_MISSING(pattern="x"))}])
def test_a_run_that_ended_just_before_a_signal_is_interrupted(fields):
    held = holding(run := ended(**fields))
    assert not held.release(100.5, None)
    held.signalled(100.6)
    assert not held.release(102, None)
    assert held.release(102, SIGNALLED) == [run] and run.stop is SIGNALLED


def test_a_later_signal_leaves_the_result_alone():
    held = holding(run := ended())
    held.signalled(101.5)
    assert held.release(102, SIGNALLED) == [run] and run.stop is None


def test_the_agents_own_deadline_signals_no_job_that_has_ended():
    held = holding(run := ended())
    assert not held.release(100.5, WALLTIME)
    assert held.release(101, WALLTIME) == [run] and run.stop is None


def test_a_continue_signal_holds_even_the_shortest_job():
    held, run = HeldResults(in_allocation=False), ended(0.001)
    assert not held.hold(run, 100)
    held.continued(99.9)
    assert held.hold(run, 100) and not held.release(101, None)
    assert held.release(102, None) == [run]


def test_a_python_call_waits_only_if_a_child_process_may_have_spoilt_it():
    assert not HeldResults(in_allocation=True).hold(ended(had_children=False), 100)


def test_a_job_of_several_nodes_waits_until_they_have_been_heard():
    held = holding(run := ended(hosts="ab"))
    assert not held.to_confirm(100.5) and held.to_confirm(101) == [("b/1", 1, 101)]
    assert not held.release(150, None)
    held.confirmed([("b/1", 1)])
    assert held.release(150, None) == [run] and run.stop is None


def test_a_job_of_several_nodes_waits_for_them_even_if_its_leftovers_outlasted_the_hold():
    held, run = HeldResults(in_allocation=True), ended(hosts="ab")
    assert held.hold(run, 103) and not held.release(150, None)
    assert held.to_confirm(103) == [("b/1", 1, 101)]
