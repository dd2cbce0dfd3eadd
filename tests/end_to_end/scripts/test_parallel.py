"""`pilotq parallel` gives the output, the log and the exit status that GNU parallel does."""

import shlex
import subprocess

import pytest

from pilotq.ledger.submitting.editing import edit_jobs
from pilotq.ledger.submitting.submission import Edit
from support.scripts import program

AWKWARD = 'a b\0it\'s\0"q"\0two\nlines\0$(x)\0\0-n\0'
LINES = {
    "awkward values": ("-0 -k --tag printf '%s\\\\n' {} {/.}", AWKWARD),
    "failures are counted": ("-k 'echo {#} $PARALLEL_SEQ; exit {}' ::: 0 3 4", ""),
    "halt now": ("-j1 --halt now,fail=1 'echo {}; exit {}' ::: 0 3 4 0", ""),
    "halt soon": ("-j1 --halt soon,fail=2 'echo {}; exit {}' ::: 3 0 4 5", ""),
    "halt at a share": ("-j1 --halt now,fail=50% 'echo {}; exit {}' ::: 2 0 4 5", ""),
    "halt at success": ("-j1 --halt now,success=1 'eval {}' ::: false 'echo found' 'sleep 60'", ""),
    "commands": ("-k -v --tag --bar echo ::: a 'b c'", ""),
    "line by line": ("-k --lb --tag 'echo {}; sleep 0.6; printf x; sleep 0.6; echo y' ::: a b", ""),
    "many values": ("-k -X -j2 echo x{} ::: 1 2 3", ""),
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


def test_results_are_the_same_files(lab):
    def files(name):
        paths = (path for path in (lab.dir / name).rglob("*") if path.is_file())
        return {path.relative_to(lab.dir / name): path.read_text() for path in paths}

    command = "'echo {}; echo {#} >&2'"
    both(lab, f"--results @/plain {command} ::: a b/c 'x\\y' ::: 1")
    both(lab, f"--results @/named/ --header : {command} ::: b 1 ::: a 2 3")
    both(lab, f"--results @/pairs -n2 {command} ::: a b c")
    both(lab, f"--results @/files/{{.}} {command} ::: a.txt")
    both(lab, f"--results @/folders/{{#}}/ {command} ::: a")
    assert files("own") == files("real") and len(files("own")) == 27
    assert "can't be saved" in lab.run("parallel --results own/files/a echo ::: b", status=255).stderr


def test_delayed_jobs_start_apart_and_commands_are_shown(lab):
    result = lab.run("parallel --delay 0.7 --verbose --progress --joblog log echo ::: a b c")
    starts = sorted(float(line.split("\t")[2]) for line in lab.lines("log")[1:])
    assert len(starts) == 3 and min(starts[1] - starts[0], starts[2] - starts[1]) >= 0.7
    assert "echo b\n" in result.stderr and "3 done" in result.stderr


@pytest.mark.parametrize(("word", "status"), [("same", 0), ("$PILOTQ_ATTEMPT", 255)])
def test_lines_come_while_a_job_runs_and_are_not_repeated_when_it_runs_again(lab, word, status):
    command = f"echo {word}; until [ -e go$PILOTQ_ATTEMPT ]; do sleep 0.1; done; echo end; : {{}}"
    process = lab.start(f"parallel --batch live --lb '{command}' ::: a", stdout=subprocess.PIPE)
    first = process.stdout.readline()
    lab.write("go2", "")
    assert edit_jobs(lab.reader.store, Edit.RESTART, ["live/1"]) == 1
    assert (first.strip(), process.stdout.read(), process.wait(60)) == ("1" if status else "same", "end\n", status)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--pipe wc", "--pipe is not supported"),
        ("--results all.csv echo ::: a", "takes a folder"),
        (f"--results out echo ::: {'a' * 300}", "too long to name a file"),
        ("--shuf --resume --joblog old.log echo ::: a", "which --shuf changes"),
        ("echo {%} ::: a", "{%} is not supported"),
        ("--resume echo ::: a", "needs a --joblog"),
        ("--joblog old.log --cores 99 echo ::: a", "no site can run"),
    ],
)
def test_what_is_refused_changes_nothing(lab, line, said):
    lab.write("old.log", "kept")
    assert said in lab.run(f"parallel {line}", status=255).stderr
    assert lab.lines("old.log") == ["kept"] and not lab.processes()
