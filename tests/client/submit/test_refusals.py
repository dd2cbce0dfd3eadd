"""Bad input gets one message and exit status 2, before any server starts, and under a cap on memory and time."""

import contextlib
import json
import resource

import pytest

from pilotq.compat.parallel.inputs import InputOptions, read_inputs
from pilotq.config.errors import BadInput
from pilotq.config.settings import parse_settings
from support.lab import Lab

GOOD = '{"command": "true"}\n'
CASES = {
    "broken json": (GOOD * 8999 + '{"command": \n' + GOOD, "jobs.jsonl, line 9000: not valid JSON"),
    "unknown field": ('{"command": "true", "core": 2}', "cores"),
    "duplicate name": ('{"command": "true", "name": "a"}\n' * 2, "line 2: the name 'a' is already taken"),
    "cycle": ('{"command": "true", "after": [2]}\n{"command": "true", "after": [1]}', "circular"),
    "too wide": ('{"command": "true", "cores": 5}', "it needs 5 cores, and cores_per_node is 4"),
    "long name": (json.dumps({"command": "true", "name": "n" * 256}), "1 to 255 bytes"),
    "long command": (json.dumps({"command": "x" * (128 << 10)}), "128K"),
    "large job": (json.dumps({"command": ["echo"] + ["x" * 1000] * 1100}), "at most 1M"),
    "deep nesting": ('{"command": ' + "[" * 1_000_000, "nested too deeply"),
    "long number": ('{"command": "true", "cores": ' + "9" * 1_000_000 + "}", "too long a number"),
}

pytestmark = pytest.mark.slow


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (500 << 20, 500 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


@pytest.fixture
def refusal(tmp_path):
    with contextlib.closing(Lab(tmp_path)) as lab:

        def refusal(line, *more):
            done = lab.run(line, *more, status=2, preexec_fn=capped)
            assert (done.stdout, done.stderr.count("\n")) == ("", 1) and len(done.stderr) < 500
            assert not lab.home.exists()
            return done.stderr

        refusal.lab = lab
        yield refusal


def test_a_bad_file_of_jobs(refusal, subtests):
    for name, (text, said) in CASES.items():
        with subtests.test(name):
            refusal.lab.write("jobs.jsonl", text)
            assert said in refusal("submit jobs.jsonl")


def test_bad_options(refusal):
    assert "give a unit" in refusal("submit --time 5 -- true")
    assert "give a unit" in refusal("submit --memory 8 -- true")
    assert "at most 10,000,000 jobs" in refusal("submit --array 1-999999999999 -- true")
    assert "nothing matches" in refusal("submit --files *.absent -- cat {path}")
    assert "No such file" in refusal("submit absent.txt")
    assert "needs an allocation" in refusal("submit --here -- true")


def test_a_line_without_end(refusal):
    with open(refusal.lab.dir / "huge.txt", "w") as file:
        file.write("x" * (17 << 20))
        file.truncate(8 << 30)
    assert "line 1: a line may have at most 16M" in refusal("submit huge.txt")


def test_bad_settings(refusal):
    cases = {
        "[sites.a]\nlrm = 'slurm'\nmax_node = 3": "max_nodes",
        "[sites.a]\nlrm = 'slurm'\nmax_block_time = 60": "give a unit",
        "[sites.a]\nlrm = 'slrum'": "slurm",
        "[sites.a]\nlrm = slurm": "line 2",
        "a = " + "[" * 100_000: "not valid TOML",
        "#" * (2 << 20): "at most 1M",
    }
    for text, said in cases.items():
        refusal.lab.write("bad.toml", text)
        assert said in refusal("submit --config bad.toml -- true")


@pytest.mark.parametrize("form", ["{} = 1", "[{}]", "x = {{{} = 1}}"])
@pytest.mark.parametrize("part", ["a", '"a"', " 'a' "])
def test_a_very_deep_key_is_refused_before_it_is_parsed(form, part):
    with pytest.raises(BadInput, match="line 2: a key has more than 32 parts"):
        parse_settings("\n" + form.format(".".join([part] * 100_000)))


def test_too_large_a_product_is_refused_in_parallel_too():
    values = [":::", *map(str, range(300))]
    with pytest.raises(BadInput, match="at most 10,000,000"):
        read_inputs(values * 3, InputOptions(), print)
