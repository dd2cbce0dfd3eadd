"""Change one thing in a script, and expect a new call or the same one. No server is needed."""

import os
import subprocess
import sys

import pytest

from pilotq.executor.naming import Names

FILES = {
    "main.py": """
import dataclasses, os, pathlib, sys, tempfile
import lib, unrelated
from pilotq.executor.packing import Packer
from pilotq.executor.pieces import CallFiles

LIMIT, UNUSED, TAGS = 1, 1, {"a", "b", "c", "d"}
lib.load(0.5)

@dataclasses.dataclass
class Point:
    x: int = 0

def inner(): return LIMIT
def task(point, depth=1):
    import late
    return inner(), lib.fit(), TAGS, os.environ.get("SEED")

with tempfile.TemporaryDirectory() as folder:
    files = CallFiles(pathlib.Path(folder), durable=True)
    packer = Packer(files, None, dict(os.environ), *[lambda _: NotImplemented] * 2)
    packer.initializer(print, ["start"])
    print(packer.call(packer.function(task), [Point(1)], {"depth": 2}, "here").identity.digest)
""",
    "lib.py": """
import argparse, threading, deep
RATE, LOCK, NAMES, ARGUMENTS = 0.1, threading.Lock(), {"x", "y", "z"}, argparse.Namespace(size=1)
class Model:
    SCALE = 1
def load(rate):
    global RATE
    RATE = rate
def fit(): return RATE
if __name__ == "__main__":
    argparse.ArgumentParser().parse_args()
""",
    "deep.py": "DEPTH = 1",
    "late.py": "LATE = 1",
    "unrelated.py": "import time\nSTARTED = time.time()",
}


def identity(folder, edits=(), argv=(), env=None):
    texts = dict(FILES)
    for name, old, new in edits:
        assert old in texts[name]
        texts[name] = texts[name].replace(old, new, 1)
    for name, text in texts.items():
        (folder / name).write_text(text)
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | (env or {})
    return subprocess.check_output([sys.executable, "main.py", *argv], cwd=folder, env=variables)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("identity")
    return folder, identity(folder)


@pytest.mark.parametrize(
    ("name", "old", "new", "is_same"),
    [
        ("main.py", "import dataclasses", "# A comment moves every line.\nimport dataclasses", True),
        ("main.py", "1, 1, {", "1, 2, {", True),
        ("main.py", "lib.load(0.5)", "lib.load(0.5); unrelated.OTHER = 1", True),
        ("main.py", "lib.load(0.5)", "lib.load(0.7); lib.load(0.5)", True),
        ("unrelated.py", "import time", "import time, os", True),
        ("main.py", "1, 1, {", "2, 1, {", False),
        ("main.py", "1, 1, {", "1.0, 1, {", False),
        ("main.py", '"d"}', '"e"}', False),
        ("main.py", "return LIMIT", "return -LIMIT", False),
        ("main.py", "depth=1", "depth=3", False),
        ("main.py", "x: int = 0", "x: int = 5", False),
        ("main.py", "Point(1)", "Point(2)", False),
        ("main.py", '{"depth": 2}', '{"depth": 3}', False),
        ("main.py", '["start"]', '["other"]', False),
        ("main.py", '"here"', '"there"', False),
        ("main.py", "lib.load(0.5)", "lib.load(0.6)", False),
        ("main.py", "lib.load(0.5)", "lib.load(0.5); lib.ARGUMENTS.size = 2", False),
        ("main.py", "lib.load(0.5)", "lib.load(0.5); lib.Model.SCALE = 2", False),
        ("main.py", "lib.load(0.5)", "lib.load(0.5); lib.fit = lambda: LIMIT", False),
        ("main.py", "lib.load(0.5)", "lib.load(0.5); lib.deep.DEPTH = pathlib.Path()", False),
        ("lib.py", "return RATE", "return -RATE", False),
        ("deep.py", "1", "2", False),
        ("late.py", "1", "2", False),
    ],
)
def test_one_edit(first, name, old, new, is_same):
    folder, before = first
    assert (identity(folder, [(name, old, new)]) == before) is is_same


def test_the_command_line_and_variables_count_where_the_code_mentions_them(first):
    folder, before = first
    assert identity(folder, argv=["1"], env={"OTHER": "1"}) == before != identity(folder, env={"SEED": "1"})
    reads = [("deep.py", "DEPTH = 1", "import sys\ndef depth(): return sys.argv")]
    assert identity(folder, reads, ["1"]) == identity(folder, reads, ["1"]) != identity(folder, reads, ["2"])


def test_names():
    names = Names()
    assert [names.name(wanted, "f", None) for wanted in ("2", None, None, "a", "a")] == ["2", "1", "3", "a", "a-2"]
    durable = [names.name(wanted, "<lambda>", names.occurrence("ab")) for wanted in (None, None, "b", "b")]
    assert durable == ["lambda-ab", "lambda-ab-2", "b", "b-ab-4"]
