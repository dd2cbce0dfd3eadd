"""Tests that every version of Slurm must pass. `slurm` is a stage whose `use` makes a site of two-core nodes."""

import shutil
import subprocess

import pytest

from .basics import wait_for
from .inheritance import in_other_shell, unexplained, write_probe
from .lab import PILOTQ

MASK = "grep Cpus_allowed_list /proc/self/status | cut -f2"


class AsSbatch:
    def test_a_job_inherits_what_a_batch_script_does(self, slurm):
        slurm.use(directives=["--nodelist=node2"], max_nodes=1, idle_timeout="1s")
        lab, probe = slurm.lab, write_probe(slurm.lab)
        lab.run("up")
        shell = lab.env | {"PILOTQ_CONFIG": str(lab.dir / "pilotq.toml")}

        def run(*argv):
            options = {"cwd": lab.dir, "env": shell, "capture_output": True, "text": True, "timeout": 120}
            return subprocess.run([*lab.prefix, *in_other_shell(*argv)], check=True, **options).stdout

        ours = run(*PILOTQ, "run", "--cores=2", "--tasks=1", "--memory=1G", "--", probe)
        run("sbatch", "--wait", "-wnode2", "--ntasks=1", "--cpus-per-task=2", "--mem=1G", f"-o{lab.dir}/oracle", probe)
        differences = unexplained((lab.dir / "oracle").read_text(), ours, "On Slurm")
        assert not differences, str(differences)

    @pytest.mark.parametrize("nodes", [1, 3])
    def test_threads_and_tasks(self, slurm, nodes):
        slurm.use(max_nodes=nodes, node_granularity=nodes)
        each = "sh -c 'echo $SLURM_CPUS_PER_TASK $OMP_NUM_THREADS'"
        cases = [
            ({"command": "echo $SLURM_CPUS_PER_TASK"}, ["2"]),
            ({"command": f"srun {each}"}, ["1 1", "1 1"]),
            ({"command": "srun echo $SLURM_CPUS_PER_TASK"}, ["2"]),
            ({"command": f"srun {each}", "tasks": 1}, ["2 2"]),
            ({"command": "echo $SLURM_CPUS_PER_TASK; srun echo x", "tasks": 2, "cores": 1}, ["1", "x", "x"]),
            ({"command": "[ $(srun -N1 -n1 printenv SLURMD_NODENAME) = $SLURMD_NODENAME ] && echo own"}, ["own"]),
            ({"command": "srun echo x > $SLURM_CPUS_PER_TASK.log; cat 2.log"}, ["x", "x"]),
            *[({"command": "mpiexec echo $SLURM_CPUS_PER_TASK"}, ["1", "1"])] * bool(shutil.which("mpiexec")),
            *[({"command": "mpiexec echo x"}, ["x", "x"])] * bool(shutil.which("mpiexec")),
        ]
        if nodes > 1:
            same = "srun printenv SLURMD_NODENAME | sort -u | diff - <(sort -u $PILOTQ_HOSTFILE)"
            cases += [
                ({"command": f"{same} && srun {each}", "nodes": 2}, ["1 1"] * 4),
                ({"command": f"srun {each}", "nodes": 2, "tasks": 2}, ["2 2"] * 2),
                *[({"command": "mpiexec echo x", "nodes": 2}, ["x"] * 4)] * bool(shutil.which("mpiexec")),
            ]
        slurm.lab.run("run --batch b --cores 2 --timeout 60s", slurm.lab.jsonl(job for job, _ in cases))
        said = [slurm.lab.run(f"logs b/{number + 1}").stdout.splitlines() for number in range(len(cases))]
        assert said == [lines for _, lines in cases]

    def test_every_job_has_an_id_of_its_own_and_a_script_with_cores_is_one_task(self, slurm):
        slurm.use(max_nodes=1)
        slurm.lab.write("tool.sh", "srun echo $SLURM_JOB_ID $SLURM_CPUS_PER_TASK ${SLURM_NTASKS:-unset}")
        rows = [row.split() for row in slurm.lab.run("run --cores 2 --array 1-3 -- sh tool.sh").stdout.splitlines()]
        assert len({row[0] for row in rows}) == 3 and [row[1:] for row in rows] == [["2", "unset"]] * 3

    def test_jobs_keep_their_own_cores_and_gpus_through_srun(self, slurm):
        slurm.use(gpus_per_node=2, max_nodes=1)
        lab, report = slurm.lab, f"echo $({MASK}) $CUDA_VISIBLE_DEVICES"
        lab.write("report.sh", report)
        meet = "echo >> met; until [ $(wc -l < met) = 2 ]; do sleep 0.1; done"
        lab.run("run --batch b --gpus 1 --array 1-2 -- sh -c", f"{meet}; sh report.sh; srun sh report.sh")
        (first, first_step), (second, second_step) = (lab.run(f"logs b/{n}").stdout.splitlines() for n in (1, 2))
        assert (first, second) == (first_step, second_step)
        assert first.split()[1] != second.split()[1]
        assert (first.split()[0] != second.split()[0]) is slurm.binds

    def test_a_step_that_a_job_leaves_behind_is_ended(self, slurm):
        slurm.use(max_nodes=1)
        slurm.lab.run("run -- sh -c", "srun sh -c 'touch began; sleep 987' & until [ -e began ]; do sleep 0.1; done")
        # These jobs end at every stage of their step's start.
        slurm.lab.run("run", slurm.lab.jsonl({"command": f"srun sleep 987 & sleep {n / 400}"} for n in range(0, 40, 3)))
        wait_for(lambda: not slurm.lab.processes("sleep 987"), "the step to end", 20)
