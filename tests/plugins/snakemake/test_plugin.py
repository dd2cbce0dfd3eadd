"""Real Snakemake, with its steps in real blocks."""

import signal
import subprocess
import sys

import pytest
from snakemake.common import tests as snakemakes_own
from snakemake_executor_plugin_pilotq import ExecutorSettings
from snakemake_executor_plugin_pilotq.resources import job_fields

from support.basics import wait_for

pytestmark = pytest.mark.slow


class TestSnakemakesOwnWorkflows(snakemakes_own.TestWorkflowsLocalStorageBase):
    __test__ = True

    @pytest.fixture(autouse=True)
    def in_lab(self, inside):
        self.lab = inside
        yield
        assert {job.state for job in steps_of(inside).values()} == {"done"}

    def get_executor(self):
        return "pilotq"

    def get_executor_settings(self):
        return ExecutorSettings(config=str(self.lab.dir / "pilotq.toml"))


def steps_of(lab):
    """By name, without the number in front."""
    (batch,) = lab.reader.batches()
    return {job.id.partition("/")[2].partition("-")[2]: job for job in lab.reader.batch_jobs(batch.name)}


@pytest.mark.cluster
def test_steps_share_one_slurm_job_and_get_their_resources(on_slurm, snakemake):
    lab = on_slurm
    site = {"lrm": "slurm", "cores_per_node": 8, "gpus_per_node": 2, "max_nodes": 1, "exclusive": True}
    # Otherwise the block is kept only for as long as a new one takes, and Snakemake may think for longer.
    lab.configure(cluster=site | {"idle_timeout": "5m"})
    lab.env["API_KEY"] = "a secret"
    lab.write(
        "Snakefile",
        """
envvars: "API_KEY"
rule gather:
    input: expand("{sample}.txt", sample=["a", "it's b"])
    output: "all.txt"
    threads: 6
    resources: mem="2GB", runtime="4m", gpu=1
    shell: "(cat {input:q}; echo {threads} $PILOTQ_CORES $CUDA_VISIBLE_DEVICES $API_KEY $PILOTQ_LRM_ID) > {output}"
rule sample:
    output: "{sample}.txt"
    resources: runtime=4
    shell: "echo $PILOTQ_LRM_ID > {output:q}"
""",
    )
    assert snakemake().wait(200) == 0
    (block,) = lab.reader.blocks()
    assert lab.lines("all.txt") == [block.lrm_id, block.lrm_id, f"6 6 0 a secret {block.lrm_id}"]
    spec = steps_of(lab)["gather"].spec
    assert [spec[key] for key in ("cores", "memory", "time", "gpus")] == [6, 2000 << 20, 240, 1]
    assert "a secret" not in spec["command"]


def test_a_failed_step_has_its_log_and_one_that_fits_nowhere_fails_alone(lab, snakemake):
    lab.write(
        "inner/Snakefile",
        """
rule all:
    input: "broken", "huge", "fine"
rule broken:
    output: "broken"
    shell: "echo the disk is $((6 * 7)) percent jam >&2; exit 7"
rule huge:
    output: "huge"
    threads: 64
    shell: "touch {output}"
rule fine:
    output: "fine"
    shell: "touch {output}"
""",
    )
    (lab.dir / "pilotq.toml").rename(lab.dir / "other.toml")
    options = "--keep-going --show-failed-logs -s inner/Snakefile --directory inner --pilotq-config other.toml"
    status = snakemake(*options.split()).wait(200)
    (lab.dir / "other.toml").rename(lab.dir / "pilotq.toml")
    said, steps = "\n".join(lab.lines("said")), steps_of(lab)
    assert status == 1 and (lab.dir / "inner/fine").exists()
    assert {name: job.state for name, job in steps.items()} == {"broken": "failed", "fine": "done"}
    assert "it needs 64 cores, and cores_per_node is 4" in said
    assert f"pilotq job {steps['broken'].id} failed" in said and "42 percent jam" in said
    assert "42 percent jam" in (lab.dir / f"inner/.snakemake/pilotq_logs/{steps['broken'].id}.log").read_text()


def test_a_lost_agent_reruns_its_step_and_ctrl_c_cancels_the_next(lab, snakemake):
    lab.write(
        "Snakefile",
        """
rule second:
    input: "first"
    output: "second"
    shell: "echo >> started; sleep 1000"
rule first:
    output: "first"
    shell: "echo $PILOTQ_ATTEMPT >> {output}; echo >> started; [ $PILOTQ_ATTEMPT = 2 ] || sleep 1000"
""",
    )
    process = snakemake()
    wait_for(lambda: lab.lines("started"), "the first step", 120)
    lab.agents()[0].terminate()
    wait_for(lambda: len(lab.lines("started")) == 3, "the second step", 120)
    assert lab.lines("first") == ["2"]
    process.send_signal(signal.SIGINT)
    assert process.wait(120) == 1
    assert {name: job.state for name, job in steps_of(lab).items()} == {"first": "done", "second": "cancelled"}
    wait_for(lambda: not lab.processes("sleep 1000"), "the step to be killed")


def test_bad_settings_are_refused_before_any_step(lab, snakemake):
    lab.write("Snakefile", 'rule a:\n    output: "a"\n    shell: "touch a"\n')
    lab.write("bad.toml", '[sites.s]\nlrm = "slrum"\n')
    assert snakemake("--pilotq-config", "bad.toml").wait(120) == 1
    said = "\n".join(lab.lines("said"))
    assert "did you mean 'slurm'" in said and "Traceback" not in said


@pytest.mark.parametrize(
    ("resources", "field", "value"),
    [
        ({"mem_mb": 1000, "mem_mb_per_cpu": 300}, "memory", 1200 << 20),
        ({"gres": "gpu"}, "gpus", 1),
        ({"gres": "gpu:2"}, "gpus", 2),
        ({"gres": "disk:9,gpu:a100:3"}, "gpus", 3),
        ({"gres": "gpumem:40"}, "gpus", 0),
        ({"pilotq_sites": "near, far"}, "sites", ("near", "far")),
    ],
)
def test_resources_written_for_slurm_carry_over(resources, field, value):
    assert job_fields(4, resources)[field] == value


def test_a_step_whose_output_shows_late_does_not_fail(lab, snakemake):
    """The output is hidden between the step's own check and Snakemake's, as an NFS client's cache would hide it."""
    lab.write("Snakefile", "rule:\n    output: 'out'\n    shell: 'touch out'\n")
    lab.local(env={"BASH_ENV": str(lab.write("hide", "[ $SHLVL != 1 ] || trap 'mv out hidden' EXIT"))})
    running = snakemake("--latency-wait", "0")
    wait_for(lambda: [batch for batch in lab.reader.batches() if batch.counts["done"]], "the step", 120)
    with pytest.raises(subprocess.TimeoutExpired):
        running.wait(2)
    (lab.dir / "hidden").rename(lab.dir / "out")
    assert running.wait(60) == 0


_VARIED = r"""
import os
os.environ["FROM_FILE"] = "set"
shell.prefix("set -e; word=prefixed; ")
GLOBAL = ["a b", "c"]
rule all:
    input: "out/it's $x", "out/folder", "out/touched", "out/python", "out/tmp", "out/own tmp", "out/stale"
rule quoted:
    output: "out/{name,it.*}"
    log: "logs/{name}.log"
    params: twice=lambda wildcards: wildcards.name * 2
    threads: 2
    shell: "printf '%s\\n' {params.twice:q} {GLOBAL:q} $word $FROM_FILE $OMP_NUM_THREADS {{x}} >{output:q} 2>{log:q}"
rule folder:
    output: directory("out/folder")
    shell: "mkdir {output}; echo new > {output}/new"
rule touched:
    output: touch("out/touched")
    shell: "true"
rule python:
    output: "out/python"
    run: open(output[0], "w").write("by Python")
rule node_tmpdir:
    output: "out/tmp"
    shell: "echo {resources.tmpdir} > {output}"
rule own_tmpdir:
    output: "out/own tmp"
    resources: tmpdir="mine"
    shell: "test -d mine; echo $TMPDIR $TEMP > {output:q}"
rule stale:
    output: "out/stale"
    shell: "echo new $TMP >> {output}"
"""


def test_shell_steps_start_no_snakemake_and_give_the_files_of_a_local_run(lab, snakemake):
    for way in ("local", "pilotq"):
        for path in ("out/stale", "out/folder/old"):
            lab.write(f"{way}/{path}", "old")
    lab.write("Snakefile", _VARIED)
    assert snakemake("--forceall", "--directory", "pilotq").wait(200) == 0
    local = [sys.executable, "-P", "-m", "snakemake", "--cores", "2", "--forceall", "--directory", "local"]
    subprocess.run(local, cwd=lab.dir, env=lab.env, check=True)
    ours, theirs = (
        {path.relative_to(top): path.read_text() for path in top.glob("[lo]*/**/*") if path.is_file()}
        for top in (lab.dir / "pilotq", lab.dir / "local")
    )
    assert ours == theirs and len(ours) == 9
    with_snakemake = {name for name, job in steps_of(lab).items() if "-m snakemake" in job.spec["command"]}
    assert with_snakemake == {"python", "node_tmpdir"}


def test_a_step_that_leaves_no_output_fails_on_its_node(lab, snakemake):
    lab.write("Snakefile", "rule:\n    output: 'out'\n    shell: 'true'\n")
    assert snakemake("--latency-wait", "0", "--show-failed-logs").wait(200) == 1
    assert any("out is missing" in line for line in lab.lines("said"))


def test_a_step_ends_only_when_its_last_process_has_written_and_a_quoted_secret_stays_hidden(lab, snakemake):
    lab.env["TOKEN"] = "s3'cr3t"
    late = "rule late:\n    input: 'secret'\n    output: 'late'\n    shell: 'echo all > >(sleep 1; cat > {output})'\n"
    secret = "rule:\n    output: 'secret'\n    params: os.environ['TOKEN']\n    shell: 'echo {params:q} > {output}'\n"
    lab.write("Snakefile", f"import os\nenvvars: 'TOKEN'\n{late}{secret}")
    assert snakemake("--latency-wait", "0").wait(120) == 0
    assert (lab.lines("late"), lab.lines("secret")) == (["all"], ["s3'cr3t"])
    assert not any("cr3t" in job.spec["command"] for job in steps_of(lab).values())
