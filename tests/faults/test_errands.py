"""The soak's errands, without its faults."""

from support.faults import errands
from support.release import SECOND_RELEASE, Installation


def test_stopped_runs_are_waited_for_and_forgotten_output_leaves_a_log_that_is_in_use(lab):
    lab.run("submit --batch other -- sh -c", f"echo before; {lab.until()}; echo after")
    for errand in (errands.update, errands.cancel, errands.forget, errands.archive):
        assert not list(errand(lab))
    lab.open()
    lab.run("wait other")
    assert lab.run("logs other").stdout == "before\nafter\n"
    lab.run("forget other")
    lab.run("down")
    assert not list(lab.home.glob("sites/*/logs/*"))


def test_the_errands_see_these_faults_in_a_release_that_has_them(lab):
    Installation(lab, SECOND_RELEASE)
    assert list(errands.cancel(lab)) and list(errands.forget(lab))
