"""What a batch script's directives become."""

import contextlib
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pilotq.batch_scripts.directives.batch_script import has_directives, read_script
from pilotq.batch_scripts.directives.request import identities, ranges, read_array
from pilotq.client.submit.destination import Destination
from pilotq.client.submit.sources.choice import Source
from pilotq.config.errors import BadInput
from pilotq.config.site import Site
from support.basics import examples
from support.scripts import jobs_of

G = 1 << 30
CLUSTER = Destination("b", {"c": Site("c", "slurm", cores_per_node=8, directives=("--gres=gpu:1g.10gb:1",))})
seeded = settings(derandomize=True, deadline=None, max_examples=examples(300))


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, array=None, **fields):
        (tmp_path / "job.sh").write_text(f"#!/bin/bash\n{text}\nrun $PBS_O_WORKDIR\n")
        read.notes = []
        read.source = Source("job.sh", array=array, notify=read.notes.append)
        return jobs_of(read.source, CLUSTER, **fields)

    return read


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("#SBATCH -c4 --mem-per-cpu 2G -t 1-2", {"cores": 4, "tasks": 1, "memory": 8 * G, "timeout": 26 * 3600}),
        ("#SBATCH -N 2 --ntasks-per-node=3 -c 2 --gres=gpu:2", {"nodes": 2, "tasks": 6, "cores": 6, "gpus": 2}),
        ("#SBATCH -n 20 --time=0:30 # a comment", {"nodes": 3, "tasks": 20, "cores": 7, "time": 60}),
        ("#SBATCH -G 2 --cpus-per-gpu 3 --mem-per-gpu=1024", {"gpus": 2, "cores": 6, "memory": 2 * G}),
        (
            "#SBATCH --job='a b' --mem=1G\n#SBATCH --mem-per-cpu=3G -D sub",
            {"name": "a b", "memory": 3 * G, "cwd": "sub"},
        ),
        ("#SBATCH -o %x{1}.%N -J n", {"stdout": "n{{1}}.{host}", "stderr": "n{{1}}.{host}"}),
        ("#PBS -l nodes=2:ppn=4:gpus=1,walltime=1:00:00,mem=4gb", {"nodes": 2, "cores": 4, "gpus": 1, "memory": 2 * G}),
        ("#PBS -lselect=2:ncpus=8:mpiprocs=2:mem=3gb", {"nodes": 2, "cores": 8, "tasks": 4, "memory": 3 * G}),
        ("#PBS -v A=1,B=\"'x,y'\" \\\n -j oe -o /l/o", {"env": {"A": "1", "B": "x,y"}, "stderr": "/l/o", "cwd": "~"}),
        ("#SBATCH --gres=gpu:1g.10gb -p c --exclusive --mem-per-cpu=1G", {"gpus": 1, "memory": 8 * G}),
        ("  #PBS -l select=2:ncpus=8,wd", {"nodes": 2, "cores": 8, "tasks": 2, "cwd": None}),
        ("#$ -pe smp 4 -l h_vmem=2G,h_rt=::90 -wd /w", {"cores": 4, "memory": 8 * G, "timeout": 90, "cwd": "/w"}),
        ("#BSUB -n 8 -R 'span[ptile=4] rusage[mem=1GB/host]' -W 1:30", {"nodes": 2, "memory": G, "timeout": 5400}),
    ],
)
def test_resources(read, text, fields):
    (job,) = read(text)
    assert {key: job.get(key) for key in fields} == fields and not read.notes


@pytest.mark.parametrize(
    ("text", "last_file"),
    [
        ("#SBATCH -a 1-5:2%2 -o o.%a", "o.5"),
        ("#PBS -W max_run_subjobs=2\n#PBS -J 1-5:2 -o /o.^array_index^", "/o.5"),
        ("#PBS -t 1,3,5%2 -o /o", "/o-5"),
        ("#$ -tc 2 -t 1-5:2 -o o.$TASK_ID", "o.5"),
        ("#BSUB -J a[1-3:2,5]%2 -o o.%I", "o.5"),
    ],
)
def test_arrays(read, text, last_file):
    jobs = read(text)
    assert ([job["name"] for job in jobs], read.source.max_running) == (["1", "3", "5"], "2")
    assert jobs[-1]["stdout"] == last_file


def test_options_override_directives(read):
    jobs = read("#SBATCH -a 1-9 -n 4 --mem 1G -o a%a", array="7-8", nodes="2", memory="2G", stdout="b{index}")
    assert [(job["cores"], job["memory"], job["stdout"]) for job in jobs] == [(2, 2 * G, "b7"), (2, 2 * G, "b8")]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("#SBATCH -p long --mail-user=me --gres=gpu:a100:1", ["--mail-user", "--partition", "GPU model"]),
        ("#SBATCH -c 1\n #SBATCH -c 2\nset -e\n#SBATCH --mem=1G", ["line 3: this is only a comment", "line 5: --mem"]),
        ("#SBATCH -c 1\n#PBS -q a", ["line 3: #PBS"]),
        ("#PBS -q a -l place=scatter,select=1:arch=x", ["-q", "arch"]),
        ("#$ -cwd -m e -l tmpfs=1G", ["-m", "tmpfs"]),
        ("#BSUB -q a -R select[big] -M 100MB", ["select[big]", "for each core", "-q"]),
        ("#SBATCH -a 1-2 -o same", ["write to one file"]),
        ("#SBATCH -c 1\necho $SLURM_ARRAY_TASK_ID", ["add --array"]),
    ],
)
def test_each_directive_that_does_not_apply_is_named(read, text, named):
    read(text)
    assert len(read.notes) == len(named) and all(name in note for name, note in zip(named, read.notes, strict=True))


@pytest.mark.parametrize(
    "text",
    ["#SBATCH --cpus", "#SBATCH --tiem=5", "#SBATCH -t 5m", "#SBATCH -a 3-1", "#SBATCH --mem = 4G", "#PBS -N 'a"],
)
def test_a_bad_directive_is_refused_with_its_line(read, text):
    with pytest.raises(BadInput, match=r"^job\.sh, line 2: "):
        read(text)


@pytest.mark.parametrize(("unit", "memory"), [("KB", 20 << 10), ("GB", 20 * G)])
def test_lsfs_memory_without_a_unit_is_never_guessed(read, monkeypatch, unit, memory):
    monkeypatch.delenv("LSF_ENVDIR", raising=False)
    with pytest.raises(BadInput, match="LSF_UNIT_FOR_LIMITS"):
        read("#BSUB -R rusage[mem=20]")
    monkeypatch.setenv("LSF_UNIT_FOR_LIMITS", unit)
    assert read("#BSUB -R rusage[mem=20]")[0]["memory"] == memory


@pytest.mark.parametrize(
    ("text", "sites"),
    [("-p long", ["b", "c"]), ("-p long -A lab", ["c"]), ("-p a", ["a"]), ("-p other", None), ("-C fast", ["a"])],
)
def test_a_partition_or_an_account_selects_the_sites_that_have_it(read, text, sites):
    settings = {"a": {"directives": ("-C fast",)}, "b": {"queue": "long"}, "c": {"queue": "long", "project": "lab"}}
    read(f"#SBATCH {text}")
    destination = Destination("b", {name: Site(name, "slurm", **own) for name, own in settings.items()})
    assert jobs_of(Source("job.sh", notify=print), destination)[0].get("sites") == sites


def test_a_named_variable_is_never_a_secret(read, monkeypatch):
    monkeypatch.setenv("PILOTQ_REDIS_URL", "redis://:secret@host")
    assert read("#SBATCH --export=HOME,PILOTQ_REDIS_URL")[0]["env"] == {"HOME": os.environ["HOME"]}
    assert not read.source.exports


@seeded
@given(st.sets(st.integers(0, 30), min_size=1).map(sorted))
def test_indexes_read_back_and_each_has_an_id_of_its_own(indexes):
    assert read_array(ranges(indexes)).indexes == indexes
    assert sorted(job.id for job in identities(50, indexes)) == list(range(50, 50 + len(indexes)))


OPTIONS = "-l -t -J -n -N -c -W -R -M -o -d -w -v -pe -tc -gpu -G --mem --gres --export --open-mode -hold_jid"
VALUES = [*"0 1 2 : , = - % [ ] x G select= nodes= ncpus= gpu rusage[mem= depend= afterok ' \\".split(), " "]  # noqa: SIM905


@seeded
@given(
    st.sampled_from(["#SBATCH", "#PBS", "#$", "#BSUB"]),
    st.lists(
        st.tuples(st.sampled_from(OPTIONS.split()), st.lists(st.sampled_from(VALUES), max_size=4)),
        min_size=1,
        max_size=2,
    ),
)
def test_any_directive_gives_a_request_or_a_message(marker, options):
    text = "\n".join(f"{marker} {name} {''.join(value)}" for name, value in options)
    with contextlib.suppress(BadInput):
        if has_directives(text):
            script = read_script(text, "job.sh", {})
            job = next(script.request.identities(1))
            assert script.request.resources(8)["cores"] >= 1 and script.stored(job) and script.streams(job) is not None
