"""The Executor in place of `ProcessPoolExecutor`, and under the libraries that take one."""

import itertools
import json
import os
import threading

import pytest

from pilotq import BadInput, Executor
from support.basics import ROOT, wait_for


def test_it_behaves_as_the_standard_librarys(lab):
    script = (ROOT / "tests/support/executor_contract.py").read_text()
    assert json.loads(lab.python(script, "pilotq")) == json.loads(lab.python(script, "standard"))


def test_a_buffered_map_reads_its_input_as_it_goes(inside):
    numbers = itertools.count()
    with Executor() as pool:
        results = pool.map(abs, numbers, buffersize=3)
        assert list(itertools.islice(results, 5)) == [0, 1, 2, 3, 4]
        assert next(numbers) == 8
        with pytest.raises(ValueError, match="buffersize"):
            pool.map(abs, [], buffersize=0)


def test_an_early_error_in_a_map_does_not_wait_for_the_ledger(inside):
    inside.local(cores=1)
    gate = inside.until()
    with Executor() as pool:
        results = pool.map(lambda n: os.system(gate) if n else 1 / 0, range(5000))
        batch = wait_for(inside.reader.batches)[0].name
        inside.wait_until(batch, failed=1, running=1)
        wait_for(lambda: inside.reader.batch(batch).total == 5000)
        with pool._batch.tracker._sending, pytest.raises(ZeroDivisionError):
            next(results)
        wait_for(lambda: inside.reader.batch(batch).counts["cancelled"] > 4900)
        inside.open()


def test_cancel_and_running_do_not_raise_without_the_servers(private_lab):
    script = """
        import os, subprocess, sys, time, pilotq
        pool = pilotq.Executor()
        future = pool.submit(time.sleep, 1000)
        while not future.running():
            time.sleep(0.05)
        from pilotq.config.contact import Contact
        store = pool._batch._session.store
        store.use = lambda _: None
        type(store).use(store, Contact(store.contact.amqp, "unix:///nonexistent", store.namespace))
        print(future.running(), future.cancel(), flush=True)
        os._exit(0)
    """
    assert private_lab.python(script) == "False False\n"


def test_options_give_single_calls_other_resources(inside):
    with Executor(env={"A": "1"}) as pool:
        look = lambda: [os.environ.get(name) for name in ("PILOTQ_CORES", "A", "B")]  # noqa: E731
        assert pool.options(cores=3, env={"B": "2"}).submit(look).result() == ["3", "1", "2"]
        assert pool.submit(look).result() == ["1", "1", None]
        with pytest.raises(BadInput, match="no site can run"):
            pool.options(gpus=1)
        with pytest.raises(BadInput, match="cores"):
            pool.options(core=2)


def test_what_a_call_prints_and_raises_can_be_read(inside):
    def noisy():
        print("out")
        raise KeyError("the key\nand more")

    with Executor() as pool:
        future = pool.submit(noisy)
        assert isinstance(future.exception(), KeyError) and future.stdout() == b"out\n"
        assert "it raised an exception: KeyError: 'the key" in inside.run("why last").stdout
        assert pool.submit(int).stdout() == b""
    assert inside.reader.batches() == []
    assert future.stdout() == b"out\n" and b"in noisy" in future.stderr()


def test_a_callback_may_submit_and_cancel(inside):
    later, ended = [], threading.Event()
    with Executor() as pool:
        pool.submit(abs, 1).add_done_callback(lambda _: (later.append(pool.submit(abs, -2)), ended.set()))
        assert ended.wait(60) and later[0].result() == 2 and not later[0].cancel()


def test_scikit_learn_searches_on_the_nodes_through_joblib(lab):
    pytest.importorskip("sklearn")
    lab.local(cores=2)
    script = """
        import os, joblib, pilotq.joblib
        from sklearn.datasets import load_iris
        from sklearn.model_selection import GridSearchCV
        from sklearn.svm import SVC

        def search(score):
            return GridSearchCV(SVC(), {"C": [0.01, 1, 10]}, scoring=score, cv=3).fit(*load_iris(return_X_y=True))

        def on_a_node(model, x, y):
            return model.score(x, y) * ("PILOTQ_JOB" in os.environ)

        with joblib.parallel_config(backend="pilotq", time="1m"):
            there = search(on_a_node)
            try:
                joblib.Parallel()(joblib.delayed(divmod)(1, n) for n in range(5))
            except ZeroDivisionError:
                print(joblib.Parallel(n_jobs=2)(joblib.delayed(abs)(-n) for n in range(3)))
        print(list(there.cv_results_["mean_test_score"]) == list(search(None).cv_results_["mean_test_score"]))
    """
    assert lab.python(script) == "[0, 1, 2]\nTrue\n"
    assert lab.reader.batches() == []


def test_dask_uses_the_width_of_the_sites(inside):
    dask = pytest.importorskip("dask")
    width = os.cpu_count() + 3
    inside.local(cores=width)
    meet = f"echo >> met; until [ $(wc -l < met) -ge {width} ]; do sleep 0.1; done"
    with Executor(timeout=60) as pool:
        total = dask.delayed(sum)([dask.delayed(os.system)(f"{meet} # {number}") for number in range(width)])
        assert dask.compute(total, scheduler=pool) == (0,)


def test_optuna_runs_its_trials_as_calls(lab):
    pytest.importorskip("optuna")
    lab.local(cores=2)
    script = """
        import optuna, pilotq
        from optuna.storages.journal import JournalFileBackend, JournalStorage

        def study():
            storage = JournalStorage(JournalFileBackend("study.log"))
            return optuna.create_study(study_name="s", storage=storage, load_if_exists=True)

        def objective(trial):
            return (trial.suggest_float("x", -1, 1) - 0.5) ** 2

        study()
        with pilotq.Executor() as pool:
            list(pool.map(lambda trials: study().optimize(objective, trials), [3] * 4))
        print(sum(trial.value == (trial.params["x"] - 0.5) ** 2 for trial in study().trials))
    """
    assert lab.python(script) == "12\n"


def test_a_managers_objects_work_and_inherited_ones_are_refused(lab):
    script = """
        import multiprocessing, os, threading, pilotq
        def start(given): globals().update(queue=given)
        def work(seen): seen.append(1), queue.put(len(seen))
        with multiprocessing.Manager() as manager:
            own, before = manager.Queue(), None
            for _ in range(2):
                with pilotq.Executor(initializer=start, initargs=[own]) as pool:
                    pool.submit(work, manager.list([0])).result()
                for thread in threading.enumerate()[1:]:  # Shutting down waits only a second for the last of them.
                    thread.join(60)
                before = before or sorted(os.listdir("/proc/self/fd"))
            print(before == sorted(os.listdir("/proc/self/fd")), own.get())
        try:
            pilotq.Executor(initializer=start, initargs=[multiprocessing.Queue()])
        except pilotq.BadInput as error:
            print("Manager().Queue()" in str(error))
    """
    assert lab.python(script) == "True 2\nTrue\n"


def test_joblibs_memmaps_keywords_and_nesting(lab):
    pytest.importorskip("sklearn")
    script = """
        import os, numpy, pilotq.joblib
        from joblib import Parallel, delayed
        from pilotq.calls.memmaps import reduce_mapped
        array = numpy.memmap("data", "i4", "w+", 8, (3, 4), "F")
        def put(view, value): view[...] = value
        Parallel(2, "pilotq")([delayed(put)(array[0, ::-2], 1), delayed(put)(numpy.asarray(array)[2], 2)])
        print(array.tolist())
        fixed = numpy.memmap("data", "i4", "r", 8)
        def look(view): return os.path.basename(view.filename), int(view.sum())
        print(*Parallel(2, "pilotq")([delayed(look)(fixed[2:])]))
        def inner(): return Parallel(2, "pilotq")(delayed(os.getenv)(name) for name in ("PILOTQ_CORES", "SET"))
        print(Parallel(2, "pilotq", cores=4, initializer=lambda: os.environ.update(SET="1"))([delayed(inner)()]))
        elsewhere = {"is_on_this_machine": False, "shares_files": True}
        for attempt in (lambda: reduce_mapped(array, **elsewhere), lambda: Parallel(2, "pilotq", core=1)([])):
            try:
                attempt()
            except (pilotq.BadInput, TypeError) as error:
                print(type(error).__name__)
    """
    printed = ["[[0, 1, 0, 1], [0, 0, 0, 0], [2, 2, 2, 2]]", "('data', 10)", "[['4', '1']]", "BadInput", "TypeError"]
    assert lab.python(script).splitlines() == printed
