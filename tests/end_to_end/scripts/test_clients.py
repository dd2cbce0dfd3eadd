"""Real, unmodified tools that submit to Slurm run through the shims."""

import json

import pytest

from support.scripts import build_image, sh, with_shims

SUBMITIT = """
import operator, submitit
executor = submitit.AutoExecutor("logs")
executor.update_parameters(timeout_min=5, slurm_array_parallelism=2, mem_gb=1, slurm_partition="any")
jobs = [*executor.map_array(pow, [2, 3], [2, 2]), executor.submit(operator.truediv, 1, 0)]
print(executor.cluster, [job.result() for job in jobs[:2]], "ZeroDivisionError" in str(jobs[2].exception()))
"""
CHECKPOINTING = """
import time, submitit
class Count(submitit.helpers.Checkpointable):
    runs = 0
    def __call__(self):
        self.runs += 1
        time.sleep(200 * (self.runs == 1))
        return self.runs
executor = submitit.AutoExecutor("logs")
executor.update_parameters(timeout_min=1, slurm_signal_delay_s=45)
print(executor.submit(Count()).result())
"""
SNAKEFILE = """
rule all:
    input: "b.txt"
rule first:
    output: "a.txt"
    threads: 2
    shell: "echo $SLURM_CPUS_PER_TASK $PILOTQ_SITE > {output}"
rule second:
    input: "a.txt"
    output: "b.txt"
    shell: "cat {input} > {output}"
"""
WDL = """version 1.0
task greet {
  command <<< cat /in-image >>>
  runtime { docker: "image" cpu: 1 memory: "500M" time_minutes: 5 }
  output { String said = read_string(stdout()) }
}
"""
MINIWDL = """[scheduler]
container_backend = slurm_singularity
[singularity]
exe = ["apptainer"]
run_options = ["--containall"]
image_cache = {cache}
[slurm]
extra_args = ""
"""


def test_submitit(lab):
    pytest.importorskip("submitit")
    with_shims(lab).write("client.py", SUBMITIT)
    assert sh(lab, "python client.py").stdout == "slurm [4, 9] True\n"


@pytest.mark.slow
def test_submitit_checkpoints_at_its_time_limit(lab):
    pytest.importorskip("submitit")
    with_shims(lab).write("client.py", CHECKPOINTING)
    assert sh(lab, "python client.py").stdout == "2\n"


@pytest.mark.cluster  # Each step starts Snakemake twice, which takes too long for every run of the tests.
def test_snakemakes_slurm_plugin(lab):
    pytest.importorskip("snakemake_executor_plugin_slurm")
    with_shims(lab).write("Snakefile", SNAKEFILE)
    waits = "--slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 1"
    sh(lab, f"snakemake --executor slurm --jobs 4 {waits} --default-resources slurm_account=lab runtime=5")
    assert lab.lines("b.txt") == ["2 local"] and lab.reader.batch("sbatch").counts["done"] == 2


def test_miniwdl(lab, tmp_path):
    pytest.importorskip("miniwdl_slurm")
    (cache := tmp_path / "images").mkdir()
    build_image(lab, tmp_path).rename(cache / "docker___image.sif")
    with_shims(lab).write("greet.wdl", WDL)
    lab.write("miniwdl.cfg", MINIWDL.format(cache=cache))
    assert json.loads(sh(lab, "miniwdl run --cfg miniwdl.cfg greet.wdl").stdout)["outputs"] == {"greet.said": "inside"}
    assert lab.reader.batch("sbatch").counts["done"] == 1
