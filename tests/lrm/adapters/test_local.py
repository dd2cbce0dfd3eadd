"""Blocks that are processes on this machine, and the batch script that every site shares."""

import stat
import time
from pathlib import Path

import pytest

from pilotq.lrm.model import BlockRequest
from pilotq.lrm.script import SETUP_OUTPUT_KEPT
from pilotq.remote.errors import SubmitRefused
from support.basics import wait_for

LEAVE = {"STAND_IN_RUNS": "exit"}


def state(system, name, lrm_id=None):
    return system.status({name: lrm_id})[name].state


def run_to_end(system, name="pq-1"):
    lrm_id = system.submit(BlockRequest(name, 1, None))
    wait_for(lambda: state(system, name, lrm_id) == "ended", "the block's end")
    return system.log_tail(name)


def test_a_block_runs_is_found_by_name_and_is_cancelled(bench):
    system = bench.system("local")
    lrm_id = system.submit(BlockRequest("pq-1", 3, 90.2))
    [agent] = bench.agents("pq-1")
    options = dict(zip(agent.argv[::2], agent.argv[1::2], strict=True))
    assert abs(float(options.pop("--started")) - time.time()) < 30
    assert options == {
        "-m": "pilotq.agent",
        "--contact": f"{system.site.workdir}/contact.json",
        "--site": "test",
        "--block": "pq-1",
        "--walltime": "91",
        "--nodes": "3",
    }
    found = system.status({"pq-1": None, "pq-never": None})
    assert {name: (status.lrm_id, status.state) for name, status in found.items()} == {"pq-1": (lrm_id, "running")}
    system.cancel([lrm_id])
    wait_for(lambda: state(system, "pq-1", lrm_id) == "ended")
    assert agent.signal() == "TERM"
    system.cancel([lrm_id])
    system.clean("pq-1", keep_log=False)
    assert list(Path(system.site.workdir, "blocks").iterdir()) == []


def test_a_recycled_pid_is_neither_listed_nor_signalled(bench):
    system = bench.system("local")
    lrm_id = system.submit(BlockRequest("pq-1", 1, None))
    bench.agents("pq-1")
    host, pid, start = lrm_id.split(":")
    earlier = f"{host}:{pid}:{int(start) - 1}"
    system.cancel([earlier])
    assert (state(system, "pq-0", earlier), state(system, "pq-1")) == ("ended", "running")
    assert state(system, "pq-0", f"other-{lrm_id}") == "unknown"
    system.cancel([f"other-{lrm_id}"])
    assert state(system, "pq-1") == "running"
    system.cancel([lrm_id])
    wait_for(lambda: state(system, "pq-1") == "ended")


def test_files_are_the_owners_alone(bench):
    system = bench.system("local", env=LEAVE)
    run_to_end(system)
    folder = Path(system.site.workdir, "blocks")
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [folder, *folder.iterdir()]} == {0}


def test_the_log_has_the_words_of_an_agent_that_cannot_start(bench):
    assert "No such file" in run_to_end(bench.system("local", python="/no/such/python"))


def test_setup_may_span_lines_and_reaches_the_agent(bench):
    setup = ("if true; then", "  export A=1", "fi", "export B=$(cat <<END", "two", "END", ")", "export \\", "C=3")
    run_to_end(bench.system("local", setup=setup, env=LEAVE))
    [agent] = bench.agents("pq-1")
    assert [agent.env[name] for name in "ABC"] == ["1", "two", "3"]


def test_a_failed_setup_names_its_line_and_starts_no_agent(bench):
    log = run_to_end(bench.system("local", setup=("true", "echo no module >&2; (exit 7)", "true"), env=LEAVE))
    assert log.endswith("no module\npilotq: setup failed at line 2, with status 7")
    assert list((bench.dir / "agents").iterdir()) == []


@pytest.mark.slow
def test_endless_setup_output_is_cut_and_stopped(bench):
    system = bench.system("local", setup=("yes error",), env=LEAVE)
    log = run_to_end(system)
    assert "was cut here" in log and "setup was stopped" in log
    assert Path(system.log_path("pq-1")).stat().st_size < SETUP_OUTPUT_KEPT + 2000


def test_a_hung_setup_shows_its_last_words_and_can_be_cancelled(bench):
    system = bench.system("local", setup=("echo mounting", "sleep 60"))
    lrm_id = system.submit(BlockRequest("pq-1", 1, None))
    wait_for(lambda: "mounting" in system.log_tail("pq-1"))
    system.cancel([lrm_id])
    wait_for(lambda: state(system, "pq-1") == "ended", timeout=20)
    assert list((bench.dir / "agents").iterdir()) == []
    assert "setup was stopped at line 2, because the block is ending" in system.log_tail("pq-1")


def test_a_workdir_that_cannot_be_made_is_a_refusal(bench):
    with pytest.raises(SubmitRefused, match="could not write"):
        bench.system("local", workdir=str(bench.python / "work")).submit(BlockRequest("pq-1", 1, None))


def test_a_manual_site_gets_no_blocks(bench):
    with pytest.raises(SubmitRefused, match="pilotq agent --site test"):
        bench.system("manual").submit(BlockRequest("pq-1", 1, None))
