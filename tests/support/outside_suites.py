"""Runs CPython's tests of `ProcessPoolExecutor`, or joblib's of its process back end, against pilotq.

The tests are those of the installed packages. It writes each one's outcome to a JSON file.
"""

import concurrent.futures
import importlib
import json
import os
import subprocess
import sys
import unittest
from pathlib import Path

import pytest

AS_STANDARD = """
import concurrent.futures, pilotq
concurrent.futures.ProcessPoolExecutor = type("ProcessPoolExecutor", (pilotq.Executor,), {})
"""
_MODULES = ("process_pool", "deadlock", "init", "shutdown", "wait", "as_completed")


def cpython():
    exec(AS_STANDARD, {})
    outcomes = {}
    for module in (importlib.import_module(f"test.test_concurrent_futures.test_{name}") for name in _MODULES):
        if run := getattr(module, "assert_python_ok", None):
            module.assert_python_ok = lambda *words, run=run: run(
                *words[:-1], AS_STANDARD + words[-1], __isolated=False
            )
        kinds = (kind for name, kind in vars(module).items() if name.startswith("ProcessPoolSpawn"))
        for kind in (kind for kind in kinds if issubclass(kind, unittest.TestCase)):
            assert kind.executor_type is concurrent.futures.ProcessPoolExecutor
            for case in unittest.defaultTestLoader.loadTestsFromTestCase(kind):
                case.run(result := unittest.TestResult())
                problems = [text.splitlines()[-1] for _, text in (*result.errors, *result.failures)]
                name = ".".join(case.id().split(".")[-2:]).removeprefix("ProcessPoolSpawn")
                outcomes[name] = problems[0] if problems else "skipped" if result.skipped else "passed"
    return outcomes


class _InPlaceOfLoky(dict):
    def pytest_collection_modifyitems(self, items):
        importlib.import_module("pilotq.joblib")
        items[:] = [item for item in items if "loky" in map(str, getattr(item, "callspec", self).params.values())]
        for item in items:
            item.callspec.params.update(
                {key: "pilotq" for key, one in item.callspec.params.items() if str(one) == "loky"}
            )

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            said = report.longrepr.reprcrash.message.splitlines()[0] if report.failed else report.outcome
            self.setdefault(report.nodeid.partition("::")[2], said)

    params = {}  # noqa: RUF012


def joblib():
    """Some tests start Python anew, which must know the back end too."""
    Path("startup").mkdir(exist_ok=True)
    Path("startup/sitecustomize.py").write_text("import sys\nsys.flags.safe_path or __import__('pilotq.joblib')")
    os.environ["PYTHONPATH"] = startup = os.path.abspath("startup")
    start = subprocess.Popen.__init__

    def start_with_backend(self, *arguments, env=None, **options):
        env = env and env | {"PYTHONPATH": f"{env.get('PYTHONPATH', '')}:{startup}"}
        start(self, *arguments, env=env, **options)

    subprocess.Popen.__init__ = start_with_backend
    pytest.main(
        ["-q", "--timeout=60", "-p", "no:cacheprovider", "--pyargs", "joblib.test"], [outcomes := _InPlaceOfLoky()]
    )
    return outcomes


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps({"cpython": cpython, "joblib": joblib}[sys.argv[1]](), indent=1))
