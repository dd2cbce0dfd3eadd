"""Whatever a command prints, a parser gives a well-formed answer or its own error."""

import contextlib
import subprocess
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pilotq.config.errors import BadInput
from pilotq.config.settings import parse_settings
from pilotq.config.site import Site
from pilotq.lrm.advice import advise
from pilotq.lrm.allocation.hostlist import expand
from pilotq.lrm.allocation.lsf import lsf_end
from pilotq.lrm.allocation.pbs import pbs_end
from pilotq.lrm.batch_system import match_blocks
from pilotq.lrm.discovery.info import Choice
from pilotq.lrm.discovery.queues import DESCRIBERS
from pilotq.lrm.discovery.settings import settings_for
from pilotq.lrm.model import State
from pilotq.lrm.registry import BUILT_IN, adapter_for
from pilotq.remote.errors import SiteError
from pilotq.remote.outcome import Outcome
from pilotq.remote.shell import join
from support.basics import examples

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=examples(100))

LISTINGS = {
    "local": "pq-1 host:7:9 running\n",
    "manual": "\n",
    "slurm": "7|PENDING|pq-1|Priority\n8|RUNNING|pq-2|None\n",
    "pbs": "Job Id: 7.srv\n    Job_Name = pq-1\n    job_state = Q\n    comment = a\n\tb\n",
    "torque": "Job Id: 7\n    Job_Name = pq-1\n    job_state = C\n    exit_status = 271\n",
    "sge": '<?xml version="1.0"?><job_info><job_list><JB_job_number>7</JB_job_number><JB_name>pq-1</JB_name>'
    "<state>qw</state></job_list></job_info>",
    "lsf": '{"RECORDS": [{"JOBID": "7", "JOB_NAME": "pq-1", "STAT": "PEND", "PEND_REASON": "a"}]}',
    "htcondor": '[{"ClusterId": 7, "JobBatchName": "pq-1", "JobStatus": 5, "HoldReason": "a"}]',
    "flux": '{"jobs": [{"jobid": "f7", "name": "pq-1", "state": "INACTIVE", "exception": {"type": "a", "note": "b"}}]}',
    "kubernetes": '{"items": [{"kind": "Job", "metadata": {"name": "pq-1", "uid": "a"}, "status": {"conditions": []}}]}'
    '{"items": [{"kind": "Event", "involvedObject": {"uid": "a"}, "reason": "b", "message": "c"}]}',
    "cobalt": "JobID  State  JobName\n=====\n7  queued  pq-1\n",
}
ANSWERS = {
    "sinfo": "a*|up|1-00:00:00|1-4|4|8|16000|gpu:x:2(S:0)\n",
    "qstat": "Server: s\n    default_queue = a\nQueue: a\n    resources_max.walltime = 01:00:00\na@h BIP 0/0/8\n",
    "pbsnodes": "n1\n     np = 8\n     status = physmem=100000kb\n",
    "qconf": "a\npe_list smp\nh_rt 600\nallocation_rule $pe_slots\n",
    "bqueues": "QUEUE_NAME RUNLIMIT\na 60.0\n",
    "bhosts": "HOST_NAME STATUS JL/U MAX\nh ok - 8\n",
    "condor_status": "8 16000\n",
    "flux": '{"queues": {"a": {"policy": {"limits": {"duration": "1h"}}}},'
    ' "execution": {"R_lite": [{"rank": "0-1", "children": {"core": "0-3"}}]}}',
    "bash": '{"contexts": [{"name": "a", "context": {}}], "items": [{"spec": {"hard": {"pods": "2"}},'
    ' "status": {"allocatable": {"cpu": "4", "memory": "8Gi"}}}]}',
}
SCRAPS = ["null", "[]", "{}", "0", "1e999", "9" * 5000, "[" * 2000, "\n", "\0", "|", '"', "<", "&a;", "²", "٣", "-"]
noise = st.text(max_size=12) | st.sampled_from(SCRAPS)


@st.composite
def damaged(draw, text):
    """The text with a few stretches replaced, which reaches further into a parser than pure noise does."""
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(noise) + text[start + draw(st.sampled_from([0, 1, 3, 6, 20, 500])) :]
    return text


@pytest.mark.parametrize("lrm", BUILT_IN)
@seeded
@given(data=st.data(), status=st.sampled_from([0, 0, 0, 1, 153]), stderr=st.just("") | noise)
def test_adapters(lrm, data, status, stderr):
    adapter = adapter_for(lrm)(Site("a", lrm))
    outcome = Outcome(status, data.draw(damaged(LISTINGS[lrm])), stderr)
    lrm_id = adapter.parse_id(outcome.stdout)
    assert lrm_id is None or (lrm_id.split() == [lrm_id] and not lrm_id.startswith("-"))
    assert isinstance(adapter.parse_explanation(outcome), str)
    with contextlib.suppress(SiteError):
        listing = adapter.parse_status(outcome)
        assert status == 0 or lrm == "manual"
        for found in match_blocks({"pq-1": "7", "pq-3": "7"}, listing).values():
            assert found.state in get_args(State) and isinstance(found.lrm_id, str) and isinstance(found.reason, str)


@pytest.mark.parametrize(
    ("lrm", "text"),
    [
        ("lsf", '{"RECORDS": [{"JOBID": "7", "JOB_NAME": null, "STAT": "RUN"}]}'),
        ("lsf", '{"RECORDS": {}}'),
        ("htcondor", '[{"ClusterId": 7, "JobBatchName": "pq-1", "JobStatus": []}]'),
        ("htcondor", "{}"),
        ("sge", '<!DOCTYPE a [<!ENTITY b "c">]><job_info>&b;</job_info>'),
        ("sge", "<html/>"),
    ],
)
def test_good_syntax_of_the_wrong_shape_is_an_error(lrm, text):
    with pytest.raises(SiteError, match="unreadable"):
        adapter_for(lrm)(Site("a", lrm)).parse_status(Outcome(0, text, ""))


@pytest.mark.parametrize("command", DESCRIBERS)
@settings(seeded, max_examples=examples(40))
@given(data=st.data())
def test_surveys(command, data):
    with contextlib.suppress(SiteError, BadInput):
        info = DESCRIBERS[command](lambda argv: data.draw(damaged(ANSWERS.get(argv[0], ""))), Choice())
        text, _ = settings_for(info)
        assert len(parse_settings(text).sites) == 1


@seeded
@given(damaged("a[01-03,7]b[1-2],c"))
def test_host_lists(text):
    with contextlib.suppress(ValueError):
        assert all(host and not set(host) & set("[],") for host in expand(text))


@seeded
@given(damaged("1:30 L Resource_List.walltime = 01:00:00 JobState=PENDING Reason=Resources {time}"))
def test_end_times_and_advice(text):
    assert all(end is None or end >= 0 for end in (pbs_end(text, 0), lsf_end(text, 0)))
    assert "{" not in (advise(Site("a", "slurm"), text) or "")


@settings(seeded, max_examples=examples(40))
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1, max_size=5))
def test_bash_reads_quoted_words_as_they_were(words):
    line = join(words)
    printed = subprocess.run(["bash"], input=f"printf '%s\\0' {line}".encode(), capture_output=True).stdout
    assert "\n" not in line and printed.decode().split("\0")[:-1] == words
