"""`Executor(batch=...)`, whose calls outlive the client."""

import pytest

from pilotq import Client, PilotqError
from support.basics import wait_for

SCRIPT = """
import dataclasses, os, signal, sys, time
import pilotq

SCALE = 10

@dataclasses.dataclass
class Total:
    value: int

    def doubled(self):
        return self.value * 2 * SCALE

def note(what):
    with open("ran", "a") as file:
        file.write(f"{what}\\n")

def part(n, options={"a", "b", "c"}):
    import helper
    note(f"part{n}")
    while n == 2 and not os.path.exists("open"):
        time.sleep(0.05)
    return helper.shift(n) * SCALE + int(os.environ.get("OFFSET", 0))

def merge(parts, data):
    note("merge")
    return Total(sum(parts))

def draw():
    note("draw")
    return os.urandom(8)

with pilotq.Executor(batch="night") as pool:
    # After a part in the same process, a draw would count as having read what that may have kept.
    draws = [pool.submit(draw) for _ in range(2)]
    parts = [pool.submit(part, n) for n in range(3)]
    total = pool.submit(merge, parts, bytes(100_000))
    if sys.argv[1:] == ["die"]:
        os.kill(os.getpid(), signal.SIGKILL)
    open("open", "w").close()
    print(total.result() == Total(total.result().value), total.result().value, len({one.result() for one in draws}))
"""


def runs(lab):
    """What has run since the last look."""
    found = sorted(lab.lines("ran"))
    lab.write("ran", "")
    return found


def test_calls_go_on_without_the_client_and_only_changed_ones_run_again(inside):
    lab, parts = inside, ["merge", "part0", "part1", "part2"]
    lab.write("helper.py", "def shift(n): return n + 1")
    lab.python(SCRIPT, "die", status=-9)
    lab.wait_until("night", done=4, running=1, waiting=1)
    assert lab.python(SCRIPT) == "True 60 2\n"
    assert runs(lab) == ["draw", "draw", *parts]
    assert not (lab.home / "calls/night").exists()
    assert (lab.python(f"# A comment moves every line.\n{SCRIPT}"), runs(lab)) == ("True 60 2\n", [])
    with Client() as client:
        results = {result.params["function"]: result for result in client.batch("night").results()}
        assert (results["merge"].value().doubled(), results["part"].value()) == (1200, 30)
    assert (lab.python(SCRIPT.replace("sum(parts)", "max(parts)")), runs(lab)) == ("True 30 2\n", ["merge"])
    assert (lab.python(SCRIPT.replace("range(3)", "range(4)")), runs(lab)) == ("True 100 2\n", ["merge", "part3"])
    assert (lab.python(SCRIPT.replace("SCALE = 10", "SCALE = 1")), runs(lab)) == ("True 6 2\n", parts)
    lab.write("helper.py", "def shift(n): return n + 100")
    assert (lab.python(SCRIPT), runs(lab)) == ("True 3030 2\n", parts)
    lab.env["OFFSET"] = "1"
    assert (lab.python(SCRIPT), runs(lab)) == ("True 3033 2\n", parts)


def test_dependants_finish_after_the_client_has_left_and_failed_calls_run_again(inside):
    script = """
        import os, sys, pilotq
        def read(name): return open(name).read()
        pool = pilotq.Executor(batch="b", memory=sys.argv[1])
        last = pool.submit(lambda a, b, _: a + b, pool.submit(read, "a"), pool.submit(read, "b"), bytes(100_000))
    """
    inside.write("a", "1")
    inside.python(script, "100M")
    inside.wait_until("b", done=1, failed=1, skipped=1)
    with Client() as client:
        _, failed, skipped = client.batch("b").results()
        with pytest.raises(FileNotFoundError):
            failed.value()
        with pytest.raises(PilotqError, match="skipped"):
            skipped.value()
        inside.write("b", "2")
        inside.python(script, "200M")
        assert client.batch("b").wait(60)
        found = [(one.value(), one.attempts, one.memory >> 20) for one in client.batch("b").results()]
        assert found == [("1", 1, 100), ("2", 2, 200), ("12", 1, 200)]
    wait_for(lambda: not (inside.home / "calls/b").exists(), "the scheduler to delete the argument", 90)


def test_results_become_a_data_frame(inside):
    pytest.importorskip("pandas")
    script = """
        import pilotq
        def fit(rate, sample): return {"loss": 1 / rate, "state": "own"}
        with pilotq.Executor(batch="b") as pool:
            for rate in (0.5, 0): pool.submit(fit, rate, sample="007")
    """
    inside.python(script)
    with Client() as client:
        frame = client.batch("b").to_dataframe()
        columns = ["state", "rate", "sample", "loss", "result_state"]
        assert frame[columns].iloc[0].tolist() == ["done", 0.5, "007", 2.0, "own"]
        assert frame["state"][1] == "failed" and frame["loss"].isna()[1]
        assert len(client.batch("b").to_dataframe(states=["done"])) == 1


def test_a_notebook_shows_a_batchs_progress_until_it_ends(inside):
    pytest.importorskip("ipykernel")
    from jupyter_client.manager import run_kernel

    cells = "import pilotq\ndef f(): return 7\nassert pilotq.Executor().submit(f).result() == 7\n"
    cells += f"pilotq.Client().submit([pilotq.Job({inside.until()!r})] * 2, batch='b')"
    inside.env["IPYTHONDIR"] = str(inside.dir / "ipython")
    with run_kernel(env=inside.env) as kernel:
        kernel.execute(cells)
        shown = ""
        while "2 done" not in shown:
            message = kernel.get_iopub_msg(timeout=60)
            assert message["msg_type"] != "error", message["content"]
            if shown := message["content"].get("data", {}).get("text/html", ""):
                inside.open()
        assert '<progress value="2" max="2">' in shown and message["msg_type"] == "update_display_data"


def test_a_value_is_not_reused_after_a_change_that_the_code_does_not_show(lab):
    lab.write("conf.py", "import json\nSET = 0\nREAD = json.load(open('read.json'))\ndef both(): return SET, READ")
    script = """
        import os, sys, conf, pilotq
        conf.SET, NAMED = int(sys.argv[1]), int(sys.argv[2])
        with pilotq.Executor(batch="b") as pool:
            calls = conf.both, lambda: eval("NAMED"), lambda: sys.argv[3], lambda: os.urandom(8).hex()
            print(*(pool.submit(call).result() for call in calls), sep=";")
    """
    seen = []
    for read, *argv in ("1111", "1211", "2211", "2221", "2222"):
        lab.write("read.json", read)
        *values, drawn = lab.python(script, *argv).strip().split(";")
        assert values == [f"({argv[0]}, {read})", *argv[1:]]
        seen.append(drawn)
    assert len(set(seen)) == 1
