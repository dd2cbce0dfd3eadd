"""`pilotq parallel` gives the output, the log and the exit status that GNU parallel does."""

import shlex
import subprocess

import pytest

from support.scripts import program

AWKWARD = 'a b\0it\'s\0"q"\0two\nlines\0$(x)\0\0-n\0'
LINES = {
    "awkward values": ("-0 -k --tag printf '%s\\\\n' {} {/.}", AWKWARD),
    "failures are counted": ("-k 'echo {#} $PARALLEL_SEQ; exit {}' ::: 0 3 4", ""),
    "halt now": ("-j1 --halt now,fail=1 'echo {}; exit {}' ::: 0 3 4 0", ""),
    "halt soon": ("-j1 --halt soon,fail=2 'echo {}; exit {}' ::: 3 0 4 5", ""),
    "halt at a share": ("-j1 --halt now,fail=50% 'echo {}; exit {}' ::: 2 0 4 5", ""),
    "halt at success": ("-j1 --halt now,success=1 'eval {}' ::: false 'echo found' 'sleep 60'", ""),
    "retries": ("--retries 3 'echo . >> $TRIES; wc -l < $TRIES; false {}' ::: a", ""),
}


def both(lab, line, stdin=""):
    """`@` in the line stands for a file name that each of the two has for itself."""
    env = {"PARALLEL_HOME": str(lab.dir), "PARALLEL_SHELL": "/bin/bash"}
    argv = [program("parallel"), *shlex.split(line.replace("@", "real"))]
    real = subprocess.run(
        argv, input=stdin, env=lab.env | env | {"TRIES": "real.tries"}, cwd=lab.dir, capture_output=True, text=True
    )
    own = lab.run(
        f"parallel {line.replace('@', 'own')}", input=stdin, status=None, env=lab.env | {"TRIES": "own.tries"}
    )
    assert (own.returncode, own.stdout) == (real.returncode, real.stdout), own.stderr


def test_output_and_exit_status(lab, subtests):
    program("parallel")
    for name, (line, stdin) in LINES.items():
        with subtests.test(name):
            both(lab, line, stdin)


def test_the_log_and_resuming_from_it(lab):
    def log(name):
        header, *rows = (line.split("\t") for line in lab.lines(name))
        return header, sorted((row[0], *row[4:]) for row in rows)

    line = "-k --joblog @.log --timeout 2 'echo {}; eval {}' ::: true 'exit 3' 'kill $$'"
    both(lab, f"{line} 'sleep 60'")
    assert log("own.log") == log("real.log")
    both(lab, f"--resume {line} : 'echo new'")
    both(lab, f"--resume-failed {line} : 'echo new'")
    assert log("own.log") == log("real.log")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--pipe wc", "--pipe is not supported"),
        ("-X echo ::: a", "-X is not supported"),
        ("echo {%} ::: a", "{%} is not supported"),
        ("--resume echo ::: a", "needs a --joblog"),
        ("--joblog old.log --cores 99 echo ::: a", "no site can run"),
    ],
)
def test_what_is_refused_changes_nothing(lab, line, said):
    lab.write("old.log", "kept")
    assert said in lab.run(f"parallel {line}", status=255).stderr
    assert lab.lines("old.log") == ["kept"] and not lab.processes()
