"""A call runs its submitter's code, in a process that earlier calls have left as they found it."""

import os
import resource
import signal
import sys
import textwrap
import time

import pytest

from pilotq import Executor
from support.basics import wait_for


def test_a_call_runs_the_module_that_its_submitter_has(lab):
    lab.env["PYTHONDONTWRITEBYTECODE"] = "1"  # Python itself may miss an edit within one second otherwise.
    script = """
        import importlib, pathlib, sys, pilotq

        def edit(version):
            text = f"BASE = {version}00\\nclass A:\\n def f(self): return {version}0\\n"
            pathlib.Path("deep/lib.py").write_text(text + f"def answer(_): return BASE + A().f() + {version}\\n")

        def answers(pool):
            assert set(pool.map(lib.answer, range(12))) == {lib.answer(0)}
            print(lib.answer(0))

        edit(int(sys.argv[1]))
        with pilotq.Executor(max_tasks_per_child=8) as pool:
            pool.submit(int).result()
            sys.path.append("deep")
            import lib
            edit(2)  # The submitter keeps what it has imported.
            answers(pool)
            importlib.reload(lib)
            answers(pool)
            edit(3)
            answers(pool)
    """
    lab.write("deep/lib.py", "")
    assert lab.python(script, "1").split() == ["111", "222", "222"]
    assert lab.python(script, "4").split() == ["444", "222", "222"]


def test_a_function_or_global_that_the_script_redefines_is_sent_again(lab):
    script = """
        import pilotq
        def helper(): return 1
        def task(): return helper() * factor
        with pilotq.Executor(1) as pool:
            factor = 10
            futures = [pool.submit(task)]
            factor = 20
            futures.append(pool.submit(task))
            def helper(): return 2
            futures.append(pool.submit(task))
            print([future.result() for future in futures])
    """
    assert lab.python(script) == "[10, 20, 40]\n"


def test_what_a_call_does_to_its_process_is_undone(inside):
    def look():
        os.umask(mask := os.umask(0))
        variables = {name: value for name, value in os.environ.items() if name not in ("PILOTQ_JOB", "PILOTQ_RESULT")}
        signals = signal.getsignal(signal.SIGTERM), signal.pthread_sigmask(0, ()), signal.getitimer(0)
        limits = resource.getrlimit(resource.RLIMIT_NOFILE), os.nice(0), os.sched_getaffinity(0)
        print("seen")
        return os.getcwd(), mask, variables, signals, limits, sys.path, sys.argv, sys.getrecursionlimit()

    undone = [
        "import colorsys; os.environ['X'] = '1'; del os.environ['PATH']; os.chdir('/'); os.umask(0o777)",
        "signal.signal(signal.SIGTERM, signal.SIG_IGN); signal.pthread_sigmask(0, [2]); signal.alarm(1000)",
        "resource.setrlimit(7, (20, resource.getrlimit(7)[1]))",
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])",
        "sys.stdout = open('/dev/null', 'w'); sys.path.insert(0, '/'); sys.argv.append('x'); sys.setrecursionlimit(90)",
    ]
    lasting = ["os.nice(1)", "os.dup2(os.open('/dev/null', os.O_WRONLY), 1)", "sys.stdout.close()"]
    inside.local(cores=1)
    with Executor() as pool:
        before, pid = pool.submit(look).result(), pool.submit(os.getpid).result()
        for damage in undone + lasting:
            pool.submit(exec, f"import os, resource, signal, sys; {damage}", {}).result()
            after = pool.submit(look)
            assert (after.result(), after.stdout()) == (before, b"seen\n"), damage
            assert (pool.submit(os.getpid).result() == pid) == (damage in undone)


def test_what_an_import_sets_stays_and_executors_share_nothing(inside):
    inside.local(cores=1)
    inside.write("counter.py", "import os\nos.environ['SET_BY_IMPORT'] = '1'\ncalls = []")
    folder = str(inside.dir)

    def count():
        sys.path.append(folder)
        import counter

        counter.calls.append(os.environ["SET_BY_IMPORT"])
        return len(counter.calls)

    with Executor() as one, Executor() as other:
        assert [pool.submit(count).result() for pool in (one, one, other, one, other)] == [1, 2, 1, 3, 2]


def test_a_function_keeps_nothing_from_the_call_before_and_can_import_from_c(lab):
    script = """
        import datetime, pilotq

        def counter():
            seen = []
            return lambda _: seen.append(1) or len(seen)

        def year(text):
            return datetime.datetime.strptime(text, "%Y").year

        with pilotq.Executor(max_workers=1) as pool:
            print(*pool.map(year, ["2001", "2002"]), *pool.map(counter(), range(2)))
            print(*pool.map(lambda _, seen=[]: seen.append(1) or len(seen), range(2)))
    """
    assert lab.python(script).split() == ["2001", "2002", "1", "1", "1", "1"]


def test_what_the_script_sets_in_a_module_reaches_the_calls(lab):
    source = """
        import os
        RATE, UNUSED = 0, 0
        SIZE = 1
        PLACE = None
        OPTIONS = {"a": 1}
        PID = os.getpid()
        _loaded = False
        def load():
            global _loaded
            _loaded = True
        def look(): return SIZE, str(PLACE), OPTIONS, _loaded, PID == os.getpid()
    """
    lab.write("conf.py", textwrap.dedent(source))
    script = """
        import pathlib, conf, pilotq
        conf.SIZE, conf.PLACE = 100, pathlib.Path("here")
        conf.load()
        with pilotq.Executor() as pool:
            for step in range(3):
                print(*pool.submit(conf.look).result())
                conf.OPTIONS["a"] = 2
                conf.SIZE = 1 if step else 100
    """
    # A file that has only just been written is compared with what was imported, which would hide a fault here.
    wait_for(lambda: time.time() > (lab.dir / "conf.py").stat().st_ctime + 2.5, "the file to be old")
    seen = ["100 here {'a': 1} True False", "100 here {'a': 2} True False", "1 here {'a': 2} True False"]
    assert lab.python(script).splitlines() == seen


def test_globals_that_cloudpickle_would_miss_or_refuse(lab):
    script = """
        import functools, sys, threading, pandas, pilotq
        CUT, FACTOR, LOCK = 2, 3, threading.Lock()

        @functools.singledispatch
        def size(value): return 1

        @size.register(list)
        def _(value): return sum(map(size, value))

        def work():
            with LOCK:
                rows = pandas.DataFrame({"a": range(9)}).query("a < @CUT")
            return len(rows), (lambda: eval("FACTOR * 2"))(), size([0, [0, 0]]), sys.argv[1]

        for batch in (None, "durable"):
            with pilotq.Executor(batch=batch) as pool:
                print(*pool.submit(work).result(), pool.submit(size, [0, 0]).result())
    """
    pytest.importorskip("pandas")
    assert lab.python(script, "word").splitlines() == ["2 6 3 word 2"] * 2
