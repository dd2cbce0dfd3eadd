"""Tools that are too large to install for every run. docs/contributing.md says how to run these tests."""

import json
import os

import pytest

from support.scripts import sh, with_shims

pytestmark = pytest.mark.skipif("CLIENTS_PATH" not in os.environ, reason="set CLIENTS_PATH to the tools' folders")

PARSL = """
import parsl
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider
@parsl.python_app
def where():
    import os
    return os.environ["PILOTQ_SITE"], os.environ["SLURM_CPUS_ON_NODE"]
provider = SlurmProvider(walltime="00:05:00", launcher=SrunLauncher())
with parsl.load(parsl.Config([HighThroughputExecutor(address="127.0.0.1", provider=provider, max_workers_per_node=1)])):
    print(*where().result())
"""
DASK = """
import os
from dask_jobqueue import SLURMCluster
if __name__ == "__main__":
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with SLURMCluster(cores=2, processes=1, memory="1GB", walltime="00:05:00", scheduler_options=options,
                      worker_extra_args=["--host", "127.0.0.1"]) as cluster, cluster.get_client() as client:
        cluster.scale(jobs=1)
        print(*client.submit(lambda: (os.environ["PILOTQ_SITE"], os.environ["SLURM_CPUS_PER_TASK"])).result())
"""
PSIJ = """
from pathlib import Path
import psij, psij.executors.batch.slurm
executor = psij.JobExecutor.get_instance("slurm", config=psij.executors.batch.slurm.SlurmExecutorConfig(
    work_directory=Path.cwd(), queue_polling_interval=1, initial_queue_polling_delay=1))
spec = psij.JobSpec("/bin/sh", ["-c", "echo $PILOTQ_SITE"], stdout_path=Path.cwd() / "out", launcher="srun",
                    resources=psij.ResourceSpecV1(process_count=2))
executor.submit(job := psij.Job(spec))
print(job.wait().state, *Path("out").read_text().split())
"""
TOIL = """
import os
from toil.common import Toil
from toil.job import Job
def where():
    return os.environ["PILOTQ_SITE"], os.environ["SLURM_CPUS_PER_TASK"]
if __name__ == "__main__":
    options = Job.Runner.getDefaultOptions("./store")
    options.batchSystem, options.batch_logs_dir, options.disableProgress = "slurm", os.getcwd(), True
    with Toil(options) as toil:
        print(*toil.start(Job.wrapFn(where, cores=2, memory="500M", disk="10M")))
"""
BATCHTOOLS = """
library(batchtools)
options(batchtools.verbose = FALSE, batchtools.progress = FALSE)
registry <- makeRegistry("registry")
registry$cluster.functions <- makeClusterFunctionsSlurm("slurm-simple", scheduler.latency = 0, fs.latency = 5)
ids <- batchMap(function(n) paste(Sys.getenv("PILOTQ_SITE"), n), n = 1:2)
ids <- submitJobs(resources = list(walltime = 300, memory = 500, ncpus = 1))
cat(waitForJobs(sleep = 1), unlist(reduceResultsList()))
"""
WDL = """version 1.0
task where { command <<< echo $PILOTQ_SITE $SLURM_NTASKS >>> output { String said = read_string(stdout()) } }
workflow main { call where output { String said = where.said } }
"""
CROMWELL = r"""include required(classpath("application"))
backend.default = slurm
backend.providers.slurm.actor-factory = "cromwell.backend.impl.sfs.config.ConfigBackendLifecycleActorFactory"
backend.providers.slurm.config {
  submit = "sbatch -J ${job_name} -D ${cwd} -o ${out} -e ${err} -t 5 -n 2 --mem-per-cpu=100 --wrap 'bash ${script}'"
  kill = "scancel ${job_id}"
  check-alive = "squeue -j ${job_id}"
  job-id-regex = "Submitted batch job (\\d+).*"
}
"""


@pytest.fixture
def user(lab):
    with_shims(lab)
    shims, _, others = lab.env["PATH"].partition(":")
    lab.env["PATH"] = f"{shims}:{os.environ['CLIENTS_PATH']}:{others}"
    return lab


@pytest.mark.parametrize(
    ("program", "text", "printed"),
    [
        ("python", PARSL, "local 4"),
        ("python", DASK, "local 2"),
        ("python", PSIJ, "COMPLETED local local"),
        ("python", TOIL, "local 2"),
        ("Rscript", BATCHTOOLS, "TRUE local 1 local 2"),
    ],
    ids=["Parsl", "dask-jobqueue", "PSI/J", "Toil", "batchtools"],
)
def test_its_jobs_run_in_pilotq(user, program, text, printed):
    user.write("client.py", text)
    assert sh(user, f"{program} client.py 2> errors").stdout.strip() == printed, user.lines("errors")[-20:]


def test_cromwell(user):
    user.write("main.wdl", WDL)
    user.write("slurm.conf", CROMWELL)
    sh(user, "cromwell -Dconfig.file=slurm.conf run main.wdl --metadata-output run.json")
    assert json.loads((user.dir / "run.json").read_text())["outputs"] == {"main.said": "local 2"}
