"""CPython's and joblib's own tests pass, apart from those that docs/guides/python.md accounts for."""

import json
import os
import subprocess
import sys

import pytest

from support.basics import ROOT

pytestmark = [
    pytest.mark.skipif("OUTSIDE_SUITES" not in os.environ, reason="set OUTSIDE_SUITES"),
    pytest.mark.timeout(0),
]

PRIVATE = ("has no attribute '_", "_RemoteTraceback")
EXPECTED = {
    "cpython": ("test_python_finalization_error", "FailingInitializerTest.test_initializer"),
    "joblib": ("test_nested_parallel_warnings", "test_multiple_generator_call_separated_gc", "test_error_capture"),
}


@pytest.mark.parametrize(("suite", "module"), [("cpython", "test.test_concurrent_futures.util"), ("joblib", "joblib")])
def test_suite(lab, suite, module):
    pytest.importorskip(module)
    lab.local(cores=8)
    lab.run("up")
    runner = lab.write("runner.py", (ROOT / "tests/support/outside_suites.py").read_text())
    subprocess.run([sys.executable, runner, suite, "outcomes.json"], cwd=lab.dir, env=lab.env, check=True)
    outcomes = json.loads((lab.dir / "outcomes.json").read_text())
    failed = {name: said for name, said in outcomes.items() if said not in ("passed", "skipped")}
    unexpected = {
        name: said
        for name, said in failed.items()
        if not any(one in name + said for one in (*PRIVATE, *EXPECTED[suite]))
    }
    assert len(outcomes) > 40 and not unexpected
