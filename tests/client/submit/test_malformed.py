"""Whatever is thrown at a parser, it gives the right value or `BadInput`. The examples are the same on every run."""

import contextlib
import json
import re

import msgpack
import pytest
import tomli_w
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from pilotq.client.sites import declared_sites
from pilotq.client.submit.sources.choice import Source
from pilotq.config.errors import BadInput
from pilotq.config.jobs.fields import FIELDS
from pilotq.config.jobs.fit import memory_class, time_class
from pilotq.config.jobs.placement import ShapeClassifier
from pilotq.config.settings import parse_settings
from pilotq.config.site import Site
from pilotq.config.units import parse_duration, parse_size
from pilotq.ledger.submitting.spool import Spool
from pilotq.model.shape import parse_shape
from pilotq.model.text import format_duration
from pilotq.queues.publisher import Message
from pilotq.scheduler.ingest.messages import read_job
from support.basics import examples

seeded = settings(derandomize=True, deadline=None, max_examples=examples(200), suppress_health_check=list(HealthCheck))

WORDS = st.sampled_from(["5m", "8G", "USR1", "local", "slurm", "{name}", "{", "..", "/", "", "1", "a b", "\0"])
LEAVES = WORDS | st.text(max_size=8) | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.booleans()
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner), max_leaves=4)
JOBS = st.dictionaries(st.sampled_from([*FIELDS, "batch"]), VALUES, max_size=2).map(lambda job: {"command": "x"} | job)
SITES = [Site("local", cores_per_node=8, gpus_per_node=1)]


def pieces(*words):
    return st.lists(st.sampled_from(words), max_size=14).map("".join)


def spooled(new_jobs):
    """Returns the jobs' specs, or None if they are refused."""
    try:
        with contextlib.closing(Spool("b", new_jobs(), ShapeClassifier(SITES))) as spool:
            rows = list(spool.rows("select spec, shape from job order by rowid"))
    except BadInput:
        return None
    assert all(str(parse_shape(shape)) == shape for _, shape in rows)
    return [json.loads(spec) for spec, _ in rows]


def check_jobs(specs, jobs, tail):
    """Plain jobs must be taken, and no job may be taken with another command."""
    if jobs and not tail and all(job == {"command": "x"} for job in jobs):
        assert specs
    if specs and not tail:
        assert [spec["command"] for spec in specs] == [job["command"] for job in jobs]


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("malformed")


@seeded
@given(pieces("1", "07", ".", ":", "-", " ", "h", "m", "s", "G", "iB", "e9", "٣"))
def test_units(text):
    for parse in (parse_duration, parse_size):
        with contextlib.suppress(BadInput):
            assert parse(text) >= 0


@seeded
@given(st.integers(10, 10**8))
def test_a_duration_reads_back_as_it_was_printed(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@seeded
@given(st.integers(1, 1 << 45), st.integers(0, 1 << 30))
def test_rounding_to_a_class_never_passes_a_limit_that_the_job_was_within(amount, spare):
    assert amount <= memory_class(amount, [amount + spare]) <= amount + spare
    assert amount % 10**8 <= time_class(amount % 10**8, [amount % 10**8 + spare]) <= amount % 10**8 + spare


@seeded
@given(st.lists(JOBS, max_size=2), st.binary(max_size=3))
@example([{"command": "x"}] * 2, b"")
def test_job_files(scratch, jobs, tail):
    (path := scratch / "jobs.jsonl").write_bytes("".join(json.dumps(job) + "\n" for job in jobs).encode() + tail)
    check_jobs(spooled(lambda: Source(str(path)).new_jobs({})), jobs, tail)


@seeded
@given(pieces("a", "B", ",", ";", "\t", '"', "\n", "\r\n", " ", "a,b\n", "{a}", "\ufeff"), pieces("{", "}", "a", "$"))
@example("a,b\nB,a\n", "{a}")
def test_tables_and_placeholders(scratch, text, word):
    (path := scratch / "t.csv").write_bytes(text.encode())
    specs = spooled(lambda: Source(each=str(path), command=["echo", word]).new_jobs({"stdout": word or None}))
    if (text, word) == ("a,b\nB,a\n", "{a}"):
        assert [spec["command"] for spec in specs] == [["echo", "B"]]
    for spec in specs or ():
        cells = {name.casefold(): cell for name, cell in spec["params"]}
        assert all(cell.replace('"', "") in text.replace('"', "").replace("\r", "") + text for cell in cells.values())
        assert spec["command"][1] == (cells["a"] if word == "{a}" else word) or (word != "{a}" and "{" in word)


@seeded
@given(pieces("1", "0", "-", ":", ",", " ", "x").filter(lambda text: len(text) < 7))
def test_ranges(text):
    try:
        first = next(Source(array=text, command=["echo", "{index}"]).new_jobs({}))
    except BadInput:
        assert not re.fullmatch(r"\d+(,\d+)*|0-1+(:1)?", text)
    else:
        assert first.spec["command"][1] == re.search(r"\d+", text)[0]


@seeded
@given(JOBS | VALUES, st.binary(max_size=2), st.booleans())
@example({"command": "x"}, b"", True)
@example({"command": "x"}, b"", False)
def test_messages(job, tail, as_json):
    body, kind = (json.dumps(job).encode(), "json") if as_json else (msgpack.packb(job), "msgpack")
    message = Message(**dict.fromkeys(Message._fields))
    message = message._replace(routing_key="any", content_type=f"application/{kind}", body=body + tail)
    check_jobs(spooled(lambda: [read_job(message)[1]]), [job], tail)


@settings(seeded, max_examples=examples(600))
@given(st.dictionaries(st.sampled_from(list(Site.__dataclass_fields__)), VALUES, min_size=1, max_size=2))
def test_settings(table):
    assert parse_settings('[sites.a]\nlrm = "slurm"\nmax_nodes = 3').sites["a"].max_nodes == 3
    with contextlib.suppress(BadInput):
        site = declared_sites(parse_settings(tomli_w.dumps({"sites": {"a": {"lrm": "slurm"} | table}})))["a"]
        assert Site.from_json(json.loads(json.dumps(site.to_json(), allow_nan=False))) == site
