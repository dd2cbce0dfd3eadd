"""Which words of a command may be files, and what is known of their use."""

import pytest

from pilotq.provenance.names import Use, command_names

VARIABLES = {"HOME": "/h", "INDEX": "7"}.get


def uses(command):
    found = {}
    for use, word, folder in command_names(command, VARIABLES):
        path = f"{folder}/{word}" if folder else word
        found[path] = max(use, found.get(path, use))
    return found


@pytest.mark.parametrize(
    ("command", "path", "use"),
    [
        (["./tool", "a"], "./tool", Use.PROGRAM),
        (["tool", "--in=a.txt,b.txt"], "b.txt", Use.UNKNOWN),
        (["tool", "-Iconf.ini"], "conf.ini", Use.UNKNOWN),
        (["tool", "two words"], "two words", Use.UNKNOWN),
        (["env", "A=1", "timeout", "5", "python3", "-u", "fit.py"], "fit.py", Use.READ),
        (["python3", "-m", "lab.fit"], "lab/fit.py", Use.READ),
        (["python3", "-c", "open('my data.csv')"], "my data.csv", Use.UNKNOWN),
        (["sh", "-ec", "tool > 'a b'"], "a b", Use.WRITE),
        (["sh", "-c", 'cat "$1.txt"', "sh", "in"], "in.txt", Use.READ),
        ("echo x >>log 2>&1", "log", Use.APPEND),
        ("tool | tee -a log", "log", Use.APPEND),
        ("sleep 1; cat in > out", "in", Use.READ),
        ("make; cat made", "made", Use.UNKNOWN),
        ("make && ./prog", "./prog", Use.UNKNOWN),
        ("cat f > t; mv t f", "f", Use.UNKNOWN),
        ("sort < in", "in", Use.READ),
        ("S=s$INDEX; tool ${S}.fq", "s7.fq", Use.UNKNOWN),
        ("tool ~/ref.fa", "/h/ref.fa", Use.UNKNOWN),
        ("tool r_{1,2}.fq", "r_2.fq", Use.UNKNOWN),
        ("cd sub && tool in", "sub/in", Use.UNKNOWN),
        ("n=$(wc -l < rows); tool", "rows", Use.READ),
        ('tool "$(cat args)"', "args", Use.UNKNOWN),
        ("if true; then helper x; fi", "helper", Use.PROGRAM),
        ("for f in data/*.fq; do :; done", "data/*.fq", Use.GLOB),
        ("for i in 5 6; do tool f$i.txt; done", "f6.txt", Use.UNKNOWN),
        ("source env.sh", "env.sh", Use.READ),
    ],
)
def test_the_use_of_a_word(command, path, use):
    assert uses(command)[path] is use


@pytest.mark.parametrize("command", ["echo $((2 * 3))", "grep '.*' f", "case a in *) ;; esac", "# ls *", ["tool", "*"]])
def test_a_star_that_no_shell_expands_is_no_glob(command):
    assert Use.GLOB not in uses(command).values()
