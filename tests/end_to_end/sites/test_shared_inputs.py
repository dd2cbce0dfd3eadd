"""Jobs on one node share a large input, and none sees what another does to it."""

import gzip
import os
from random import Random

DATA = Random(1).randbytes(5 << 20)


def test_jobs_read_one_copy_that_is_not_writable(lab):
    (lab.dir / "reference").write_bytes(DATA)
    jobs = [{"command": f"stat -c '%i %a' reference > {n}", "inputs": ["reference"], "outputs": [n]} for n in "abc"]
    lab.run("run", lab.jsonl(jobs))
    (seen,) = {line for name in "abc" for line in lab.lines(name)}
    assert not int(seen.split()[1], 8) & 0o222


def test_a_job_that_changes_a_shared_input_gets_its_own(lab):
    (lab.dir / "data.gz").write_bytes(packed := gzip.compress(DATA, 1))
    commands = {"unpacks": "gunzip data.gz; cat data* | wc -c", "reads": "wc -c < data.gz"}
    commands |= {"appends": "echo >> data.gz; wc -c < data.gz", "insists": "chmod +w *; : > data.gz; wc -c < data.gz"}
    jobs = [{"command": f"({commands[name]}) > {name}", "inputs": ["data.gz"], "outputs": [name]} for name in commands]
    lab.run("run", lab.jsonl(jobs))
    assert [int(*lab.lines(name)) for name in commands] == [len(DATA), len(packed), len(packed) + 1, 0]
    assert (lab.dir / "data.gz").read_bytes() == packed


def test_a_change_that_keeps_size_and_time_is_seen(lab):
    for letter in "AB":
        lab.write("input", letter * (17 << 20))
        os.utime(lab.dir / "input", (1e9, 1e9))
        assert lab.run("run --array 1-2 --inputs input -- head -c1 input").stdout == 2 * letter
    hiding = "touch -r input t; chmod +w input; printf C | dd of=input conv=notrunc; touch -r t input; chmod -w input"
    lab.run("run --inputs input -- sh -c", hiding)
    lab.run("run --array 1-2 --inputs input --outputs o{index} -- cp input o{index}")
    assert (lab.dir / "o1").read_text()[0] == "B" and (lab.dir / "o1").stat().st_mode & 0o200
