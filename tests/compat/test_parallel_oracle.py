"""`pilotq parallel --dry-run` prints what GNU parallel does, for generated inputs and command lines."""

import os
import random
import shutil
import subprocess

import pytest
from click.testing import CliRunner

from pilotq.cli.commands.parallel import parallel

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("parallel"), reason="needs GNU parallel")]

PIECES = ["a", "b.c", ".", "/", " ", "'", '"', "\n", "$x", "*", ",", "\t", "é", "\\", "-", "{}", ";", "="]
WORDS = ["{}", "{.}", "{/}", "{//}", "{/.}", "{#}", "{1}", "{2}", "{-1}", "{2/.}", "{1//}", "x{}y", "{x}", "'{}'", "w"]


def case(seed, folder):
    """Returns the arguments and the stdin of one call."""
    choose = random.Random(seed)
    null = choose.random() < 0.3
    options = ["-0"] * null

    def values():
        return ["".join(choose.choices(PIECES, k=choose.randrange(4))) for _ in range(choose.randint(1, 4))]

    def text():
        return "".join(value + ("\0" if null else "\n") for value in values())

    def file():
        (path := folder / f"in{choose.random()}").write_text(text())
        return str(path)

    for option in (["--tag"], ["--colsep", ","], [choose.choice(["-n", "-N"]), choose.choice("123")], ["-q"]):
        options += option if choose.random() < 0.25 else []
    options += [choose.choice(["-X", "-m"]), f"-j{choose.randint(1, 3)}"] if seed % 4 == 3 else []
    sources = []
    for number in range(choose.randrange(4)):
        plus = "+" if number and choose.random() < 0.4 else ""
        sources += [f":::{plus}", *values()] if choose.random() < 0.6 else [f"::::{plus}", file()]
    options += ["-a", file()] if choose.random() < 0.15 else []
    return [*options, "echo", *choose.choices(WORDS, k=choose.randrange(4)), *sources], text()


def compare(arguments, stdin, folder):
    env = os.environ | {"PARALLEL_HOME": str(folder), "PARALLEL_SHELL": "/bin/bash"}
    real = subprocess.run(
        ["parallel", "-k", "-j1", "--dry-run", *arguments], input=stdin.encode(), capture_output=True, env=env
    )
    assert real.returncode == 0, real.stderr
    (folder / "stdin").write_text(stdin)
    with open(folder / "stdin") as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr("pilotq.compat.parallel.inputs.sys", type("Sys", (), {"stdin": file}))
        words = ["-j1", "--dry-run", *arguments]
        own = CliRunner().invoke(parallel, words, standalone_mode=False, catch_exceptions=False)
    assert (own.return_value, own.stdout_bytes) == (0, real.stdout), arguments


@pytest.mark.parametrize("seed", range(40))
def test_generated_lines(seed, tmp_path):
    compare(*case(seed, tmp_path), tmp_path)


@pytest.mark.parametrize(
    ("arguments", "stdin"),
    [
        (["--header", ":", "--colsep", ",", "echo {name} {file/.} {2} {other}"], "name,file\nx y, d/e.f\n"),
        (["--header", ":", "echo", "{a}", "{b}"], "a\tb\n 1 \t2\n"),
        (["--header", ":", "echo {x}{y.}", ":::", "x", "1", "2", ":::", "y", "a.b"], ""),
        (["--link", "echo", ":::", "a", "b", ":::", "1", "2", "3"], ""),
        (["-I", "@@", "echo", "@@", "{}", "{.}", ":::", "a b.c"], ""),
        (["-d", ",", "echo"], "a b,c\nd,"),
        (["-r", "echo"], "a\n\n \nb\n"),
        (["--tagstring", r"{#}\t{/}", "echo", ":::", "d/e f"], ""),
        (["-n0", "echo", "x", ":::", "a", "b"], ""),
        ([], "echo a b\nls | wc\n"),
        (["{}", "z", ":::", "echo a"], ""),
        (["V={}", "env", ":::", "a b"], ""),
        (["echo", ":::", "a", ":::"], ""),
        (["echo"], ""),
        (["echo"], "a\r\nb"),
        (["-X", "-j2", "echo", "x{}y", "{#}"], "1\n2 3\n4\n5\n6\n"),
        (["-X", "-j4", "--tag", "echo", ":::", *"12345"], ""),
        (["-X", "-j3", "-n2", "echo", "<{}>", ":::", *"1234567"], ""),
        (["-X", "-j2", "echo", "{1}-{2}", "{.}", ":::", "a.b", "c", "d", ":::", "1", "2"], ""),
        (["-m", "-j2", "echo", "x{}y", ":::", *"12345"], ""),
        (["-X", "echo"], ""),
        (["-X", "-j0", "echo", ":::", *"12345"], ""),
        (["-X", "--tagstring", "t{}", "echo", ":::", *"ab"], ""),
        (["-N2", "--tagstring", "t{}", "echo", ":::", *"ab"], ""),
    ],
)
def test_chosen_lines(arguments, stdin, tmp_path):
    compare(arguments, stdin, tmp_path)


def dry_run(*arguments):
    return CliRunner().invoke(parallel, ["--dry-run", *arguments], catch_exceptions=False).stdout.splitlines()


def test_full_lines_stay_under_the_limit_and_lose_no_value():
    values = [str(number) for number in range(30_000)]
    lines = dry_run("-X", "-j2", "echo", "x{}", ":::", *values)
    assert [word for line in lines for word in line.split()[1:]] == [f"x{value}" for value in values]
    assert len(lines) == 5 and 62_000 < max(map(len, lines)) <= 63_000


def test_shuffling_changes_only_the_order():
    words = ["echo", ":::", *"abcdefgh", ":::", *"1234"]
    assert dry_run("--shuf", *words) != dry_run(*words) == sorted(dry_run("--shuf", *words))
