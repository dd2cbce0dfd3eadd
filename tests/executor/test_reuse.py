"""A durable call runs again when something that it used has changed, and only then."""

from pilotq import Client
from support.basics import wait_for

SCRIPT = """
import functools, importlib, os, pathlib, sqlite3, subprocess, sys, pilotq, other

@functools.cache
def model(): return open("model").read()
def own(n): return open(f"data{n}").read()
def cached(n): return model()
def named(path): return os.stat(path).st_size
def optional():
    try: return open("extra").read()
    except OSError: return None
def listed(): return sorted(os.listdir("folder"))
def child(): return subprocess.check_output("cat piped", shell=True, text=True)
def writes(path):
    pathlib.Path(path).write_text(os.urandom(4).hex())
    return len(open(path).read())
def computed(): return importlib.import_module("OTHER".lower()).VALUE
def variable(): return os.path.expandvars("$SEED")
def command_line(): return getattr(sys, "ARGV".lower())[1:]
def declared(): return 0
def after(value): return value

def noted(function, *arguments):
    with open("ran", "a") as file:
        file.write(function.__name__ + "".join(map(str, arguments)) + "\\n")
    return function(*arguments)

with pilotq.Executor(batch="b") as pool:
    calls = [(own, 1), (own, 2), (named, "sized"), (writes, "made"), (optional,), (listed,), (child,)]
    futures = [pool.submit(noted, *call) for call in (*calls, (variable,), (command_line,))]
    futures.append(pool.options(reads=["folder/*"]).submit(noted, declared))
    futures.append(pool.submit(noted, after, futures[0]))
    futures.append(pool.options(cwd=".").submit(noted, computed))
    print([future.result() for future in futures])
with pilotq.Executor(batch="b") as pool:
    print(list(pool.map(noted, [cached] * 2, [1, 2])))
"""


def test_each_change_reruns_just_the_calls_that_used_it(lab):
    def run(*argv):
        lab.write("ran", "")
        printed = lab.python(SCRIPT, *argv)
        return sorted(lab.lines("ran")), printed

    lab.local(cores=1)
    for name in ("model", "data1", "data2", "sized", "piped", "folder/a"):
        lab.write(name, "1")
    lab.write("other.py", "VALUE = 1")
    ran, printed = run()
    assert len(ran) == 14 and run() == ([], printed)
    for name, text, expected in [
        ("data2", "1", []),
        ("data1", "x", ["afterx", "own1"]),
        ("model", "x", ["cached1", "cached2"]),
        ("sized", "xx", ["namedsized"]),
        ("extra", "x", ["optional"]),
        ("folder/b", "x", ["declared", "listed"]),
        ("piped", "x", ["child"]),
        ("other.py", "VALUE = 22", ["computed"]),
    ]:
        lab.write(name, text)
        assert run()[0] == expected, name
    lab.env["SEED"] = "5"
    ran, printed = run("word")
    assert ran == ["command_line", "variable"]
    assert printed == "['x', '1', 2, 8, 'x', ['a', 'b'], 'x', '5', ['word'], 0, 'x', 22]\n['x', 'x']\n"
    assert "data1" in lab.run("show", next(f"b/{name}" for name in lab.jobs("b"))).stdout


def test_a_call_that_was_running_when_its_file_changed_runs_again(lab):
    script = f"""
        import os, sys, pilotq
        def slow():
            text = open("data").read()
            open("began", "w").close()
            os.system({lab.until()!r})
            return text
        pool = pilotq.Executor(batch="b")
        last = pool.submit(str.upper, pool.submit(slow))
        if sys.argv[1:]:
            open("open", "w").close()
            print(last.result())
    """
    lab.write("data", "old")
    lab.python(script)
    wait_for((lab.dir / "began").exists)
    lab.write("data", "new")
    assert lab.python(script, "wait") == "NEW\n"


def test_results_are_those_of_the_latest_run_and_a_name_can_be_given(inside):
    script = """
        import sys, pilotq
        with pilotq.Executor(batch="b") as pool:
            list(pool.map(int, sys.argv[1:]))
            print(pool.options(name="last", params={"tag": 0.5}).submit(float, sys.argv[-1]).result())
    """
    assert [inside.python(script, *argv) for argv in ("12", "23", "13")] == ["2.0\n", "3.0\n", "3.0\n"]
    with Client() as client:
        batch = client.batch("b")
        assert sorted(one.value() for one in batch.results()) == [1, 3, 3]
        assert sorted(one.value() for one in batch.results(superseded=True)) == [1, 2, 3, 3]
        assert [one.name for one in batch.results(where={"tag": 0.5})] == ["last"]


def test_a_slip_in_a_declared_file_fails_the_call_until_the_file_is_there(lab):
    script = """
import pilotq
with pilotq.Executor(batch="b") as pool:
    print(repr(pool.options(reads=["tabel.h5"]).submit(abs, -1).exception()))
"""
    assert "tabel.h5, which does not exist" in lab.python(script)
    lab.write("tabel.h5", "")
    assert lab.python(script) == "None\n"
