"""The usual slips get a notice or a refusal that says what to type, and what is no slip gets neither."""

import shlex

import pytest

from pilotq.client.submit.destination import Destination
from pilotq.client.submit.sources.choice import Source
from pilotq.config.errors import BadInput
from pilotq.config.jobs.fields import check_fields
from pilotq.config.site import Site
from support.scripts import jobs_of

FILES = {
    "ok.sh": "#!/bin/sh\ntrue\n",
    "crlf.sh": "#!/bin/sh\r\ntrue\r\n",
    "wrapper.sh": '#!/bin/sh\nexec parallel "$@"\n',
    "array.sh": "#SBATCH -a 1-2\n",
    "list.txt": "s1\ns2\ns3\n",
    "t.csv": "id,n\na,1\nTotal,1\n",
    "rows.csv": "s1,10\ns2,20\n",
    "methods.csv": "method,n\ntotal,1\nmean,1\ntotal,2\n",
    "a.1.fa": "",
    "a.2.fa": "",
}


@pytest.fixture
def notes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755 if text.startswith("#!") else 0o644)

    def notes(line="", site=None, fields=(), **source):
        said, destination = [], Destination("b", {"a": site or Site("a")})
        jobs_of(Source(command=shlex.split(line), notify=said.append, **source), destination, **dict(fields))
        return "\n".join(said)

    return notes


@pytest.mark.parametrize(
    ("line", "source", "said"),
    [
        ("ok.sh", {}, r"write \./ok\.sh"),
        ("./crlf.sh", {}, "dos2unix"),
        ("./list.txt", {}, r"chmod \+x"),
        ("'cat a | wc'", {}, "sh -c 'cat a . wc'"),
        ("A=1 env", {}, "--env"),
        ("echo {} ::: a b", {}, "pilotq parallel echo '{}' ::: a b"),
        ("echo {}", {"each": "list.txt"}, "--lines list.txt"),
        ("echo {line}", {"each": "list.txt"}, "--lines list.txt"),
        ("echo {}", {"lines": "list.txt"}, "write {line}"),
        ("echo {}", {"files": "*.fa"}, "write {path}"),
        ("echo {base}", {"files": "*.fa"}, "a.1.fa and a.2.fa have the same {base}"),
        ("echo {index}", {"each": "rows.csv"}, "line 1 must be the header"),
        ("echo", {"each": "t.csv"}, "no job uses a column"),
        ("echo {id}", {"each": "t.csv"}, "line 3: 'Total' seems to sum up"),
        ("sh -c 'echo $n'", {"each": "t.csv"}, r"write \{n\} without the \$"),
        ("echo {line}", {"lines": "t.csv"}, "write --each t.csv"),
    ],
)
def test_refused(notes, line, source, said):
    with pytest.raises(BadInput, match=said):
        notes(line, **source)


@pytest.mark.parametrize(
    ("line", "source", "said"),
    [
        ("bash crlf.sh", {}, "dos2unix"),
        ("bash array.sh", {}, "`pilotq run array.sh`"),
        ("echo a '>' b", {}, "sh -c"),
        ("echo ::: a", {}, "pilotq parallel"),
        ("echo {index}", {}, "--array"),
        ("sh -c 'echo ${index}'", {"array": "1-2"}, "write {index} without the $"),
        ("echo '$SLURM_ARRAY_TASK_ID'", {"array": "1-2"}, "stays plain text"),
        ("echo {a}", {"params": ["a=0.1-0.5"]}, "is one value"),
        ("echo", {"params": ["a=1"]}, "no job uses {a}"),
        ("./list.txt", {"fields": {"after": ["build"]}}, "chmod +x"),
    ],
)
def test_noticed(notes, line, source, said):
    assert said in notes(line, **source)


@pytest.mark.parametrize(
    "line",
    ["parallel echo {} ::: a b", "./wrapper.sh {} ::: a", "find . -exec rm {} ';'", "grep '>' a", "./ok.sh", "./later"],
)
def test_what_worked_is_left_alone(notes, line):
    assert notes(line) == ""


def test_the_ways_round_a_refusal_work(notes):
    assert notes("echo {base}", files="*.fa", fields={"name": "{index}"}) == ""
    assert notes("echo {method}", each="methods.csv") == ""


def test_a_program_on_another_machine_is_not_judged_from_this_one(notes):
    assert notes("./list.txt", Site("a", ssh="far")) == ""


@pytest.mark.parametrize(
    "text",
    [
        "#!/bin/sh\nmake\nrm x\n",
        "module load a\nb\n",
        "for a in b; do\nls\ndone\n",
        "cat <<END\nx\nEND\n",
        "#!/usr/bin/python3\n1\n",
    ],
)
def test_a_script_is_not_run_line_by_line(notes, tmp_path, text):
    (tmp_path / "jobs").write_text(text)
    with pytest.raises(BadInput, match="to run it as one job"):
        notes(file="jobs")


def test_lines_of_a_file_of_jobs(notes, tmp_path):
    (tmp_path / "jobs").write_text(text := "cd a && b\nA=1 c\n#PBS is gone\nd 2>&1\n")
    assert notes(file="jobs") == ""
    (tmp_path / "jobs").write_text(text * 500 + "e &\n")
    with pytest.raises(BadInput, match=r"line 2001: .* remove the &"):
        notes(file="jobs")


@pytest.mark.parametrize(
    "fields",
    [{"command": ["x"] * 220_000}, {"command": ["x" * 256]}, {"cwd": "a/" * 2100}, {"env": {"NAME": "x" * 131_070}}],
)
def test_what_execve_could_never_start(fields):
    with pytest.raises(BadInput, match="Linux allows"):
        check_fields(fields)
