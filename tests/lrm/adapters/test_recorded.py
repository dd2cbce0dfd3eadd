"""Output that real batch systems printed. It is not ours to ship, so these tests are skipped without it."""

import re

import pytest

from pilotq.config.site import Site
from pilotq.lrm.advice import advise
from pilotq.lrm.allocation.pbs import pbs_end
from pilotq.lrm.model import BlockRequest
from pilotq.lrm.registry import adapter_for
from pilotq.remote.errors import SiteError, SubmitRefused
from pilotq.remote.outcome import Outcome
from support.basics import outside_data

REQUEST = BlockRequest("pq-1", 1, 60)


def recorded(lrm, name, status=0):
    if lrm in ("slurm", "sge", "htcondor"):
        text = outside_data(f"clusters/captures/{lrm}/{name}.txt").read_text()
        parts = re.search(r"^exit: (\d+)\n--- stdout\n(.*)--- stderr\n(.*)", text, re.M | re.S)
        return Outcome(int(parts[1]), parts[2], parts[3])
    text = outside_data(f"batch-output/{'pbspro' if lrm == 'pbs' else lrm}/{name}").read_text()
    return Outcome(status, "", text) if name.endswith(".stderr") else Outcome(status, text, "")


def adapter(lrm):
    return adapter_for(lrm)(Site("a", lrm))


@pytest.mark.parametrize(
    ("lrm", "name", "lrm_id"),
    [
        ("slurm", "submit-ok", "1"),
        ("slurm", "submit-ok-parsable", "2"),
        ("sge", "submit-ok", "1"),
        ("sge", "submit-ok-terse", "2"),
        ("htcondor", "submit-ok", "1"),
        ("htcondor", "submit-ok-terse", "3"),
        ("pbs", "qsub.txt", "0.pbspro"),
        ("torque", "qsub.txt", "1584224.hpccluster.site.example.org"),
        ("lsf", "bsub.txt", "764254593"),
        ("lsf", "bsub-with-preamble.txt", "16633929"),
        ("cobalt", "qsub.txt", "1"),
        ("cobalt", "qsub-routed.txt", "507998"),
    ],
)
def test_ids(answering, lrm, name, lrm_id):
    assert answering(lrm, recorded(lrm, name)).submit(REQUEST) == lrm_id


@pytest.mark.parametrize(
    ("lrm", "name", "cure"),
    [
        ("slurm", "submit-bad-queue", "set queue"),
        ("slurm", "submit-too-many-cpus", "cores_per_node"),
        ("slurm", "submit-controller-down", "does not answer"),
        ("sge", "submit-bad-queue", "set queue"),
        ("sge", "submit-too-many-cpus-verified", "cores_per_node"),
        ("sge", "submit-controller-down", "does not answer"),
        ("htcondor", "submit-controller-down", "does not answer"),
        ("torque", "qsub-rejected.stderr", "cores_per_node"),
    ],
)
def test_refusals(answering, lrm, name, cure):
    system = answering(lrm, recorded(lrm, name, 190))
    with pytest.raises(SubmitRefused) as raised:
        system.submit(REQUEST)
    assert cure in advise(system.site, str(raised.value))


def test_an_sbatch_that_timed_out_is_no_refusal():
    assert not adapter("slurm").refused(recorded("slurm", "submit-timed-out"))


@pytest.mark.parametrize(
    ("lrm", "name", "states"),
    [
        ("sge", "status-list-xml", "1:running 6:queued 2:queued 8:stuck"),
        ("htcondor", "status-running", "1:running"),
        ("htcondor", "status-pending", "2:queued"),
        ("htcondor", "status-held", "6:stuck"),
        ("htcondor", "status-cancelled-history", "1:ended"),
        ("htcondor", "status-finished", ""),
        ("pbs", "qstat-f.txt", "68350:queued 69301:running 69302:stuck"),
        ("pbs", "qstat-unknown-job.stderr", ""),
        ("torque", "qstat-f-2.3.6.txt", "912:running 913:running 914:running"),
        (
            "torque",
            "qstat-f-states-raw-newlines.txt",
            "549159:stuck 555716:running 546437:ended 547683:queued 543984:ended",
        ),
        ("torque", "qstat-unknown-job.stderr", ""),
        ("lsf", "bjobs-not-found.stderr", ""),
        ("cobalt", "qstat-exiting-padded-ids.txt", "2:running 3:running 17:queued 18:queued 19:queued"),
        ("cobalt", "qstat-holds.txt", "1:stuck 2:stuck 3:stuck 4:queued 5:queued"),
        ("cobalt", "qstat-u-site-header-running.txt", "106040:running"),
        ("cobalt", "qstat-f-empty.txt", ""),
    ],
)
def test_listings(lrm, name, states):
    listing = adapter(lrm).parse_status(recorded(lrm, name, 153 if name.endswith(".stderr") else 0))
    assert " ".join(f"{status.lrm_id.partition('.')[0]}:{status.state}" for _, status in listing) == states


def test_a_pbs_listing_with_one_unknown_job_is_still_good():
    complaint = recorded("pbs", "qstat-unknown-job.stderr").stderr
    (name, status), *_ = adapter("pbs").parse_status(recorded("pbs", "qstat-f.txt", 153)._replace(stderr=complaint))
    assert (name, status.reason) == ("cell-Qnormal", "Not Running: Node is in an ineligible state: offline")


def test_an_lsf_record():
    # The recorded command did not ask for the id.
    text = recorded("lsf", "bjobs-o-json.json").stdout.replace('"JOB_NAME"', '"JOBID":"58652","JOB_NAME"')
    [(name, status)] = adapter("lsf").parse_status(Outcome(0, text, ""))
    assert (name, status.lrm_id, status.state, status.reason) == ("hold_job", "58652", "stuck", "PSUSP")


@pytest.mark.parametrize(
    ("lrm", "name", "status"),
    [
        ("slurm", "status-controller-down", 1),
        ("sge", "status-controller-down", 1),
        ("sge", "status-list", 0),
        ("htcondor", "status-controller-down", 1),
        ("pbs", "qstat-f-json-server-down.stderr", 255),
        ("pbs", "qstat-truncated-ids.txt", 0),
        ("torque", "qstat-n-2.3.6.txt", 0),
        ("lsf", "bjobs-wide-script-as-name.txt", 0),
    ],
)
def test_outages_and_other_formats_are_errors(lrm, name, status):
    with pytest.raises(SiteError):
        adapter(lrm).parse_status(recorded(lrm, name, status))


@pytest.mark.parametrize(
    ("lrm", "name", "done"),
    [
        ("sge", "cancel-unknown", True),
        ("sge", "cancel-controller-down", False),
        ("htcondor", "cancel-unknown", True),
        ("htcondor", "cancel-controller-down", False),
        ("pbs", "qdel-finished.stderr", True),
        ("torque", "qdel-unknown-job.stderr", True),
        ("lsf", "bkill-finished.txt", True),
        ("lsf", "bkill.txt", True),
    ],
)
def test_cancels(lrm, name, done):
    assert adapter(lrm).cancelled(recorded(lrm, name, 153)) == done


@pytest.mark.parametrize(
    ("lrm", "name", "words", "cure"),
    [
        ("sge", "status-error", "can't open output file", "set workdir"),
        ("sge", "status-pending", "only offers 0 slots", "too few slots"),
        ("htcondor", "status-pending-reason", "no slot has TARGET.Cpus", "cores_per_node"),
        ("pbs", "qstat-f.txt", "ineligible state", "busy"),
    ],
)
def test_explanations(answering, lrm, name, words, cure):
    system = answering(lrm, recorded(lrm, name))
    assert words in (explanation := system.explain("1"))
    assert cure in advise(system.site, explanation)


def test_the_end_of_a_running_torque_job():
    assert pbs_end(recorded("torque", "qstat-f-2.3.6.txt").stdout, 1000) == 1000 + 29 * 60 - 74
