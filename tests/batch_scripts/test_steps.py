"""How a job's steps share it. tests/end_to_end/centre/test_script_oracle.py checks the same against real Slurm."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pilotq.batch_scripts.steps.commands import Act, decide
from pilotq.batch_scripts.steps.job import Block, Node, StepJob
from pilotq.batch_scripts.steps.placing import TooLarge, gpus_of_task, place
from pilotq.batch_scripts.steps.step import Step
from pilotq.config.jobs.tasks import Division, division_of
from support.basics import examples

JOB = StepJob("100000007", [Node(name, 4, 2, 400 << 20) for name in "ab"], Division(8, 1, True), is_script=True)
ENVIRON = {"SLURM_NTASKS": "8", "SLURM_JOB_NUM_NODES": "2"}


def need_of(line):
    return Step.read([*line.split(), "tool"], ENVIRON).need(JOB)


def fill(line):
    """Returns the parts of as many such steps as can run at once."""
    taken = []
    while len(taken) < 20 and (parts := place(need_of(line), JOB.nodes, taken)):
        taken += parts
    return taken


@pytest.mark.parametrize(
    ("line", "hosts"),
    [
        ("", "ab"),
        ("-N1 -n1", "ab"),
        ("-N1 -n1 --exact", "ab"),  # Each takes all of its node's memory and GPUs.
        ("-N1 -n1 --exact --gres=none --mem=100", "aaaabbbb"),
        ("-N1 -n1 -c2 --gres=none --mem=100", "aabb"),
        ("-N1 -n1 --exclusive --gres=gpu:1 --mem-per-cpu=10", "aabb"),
        ("-N1 -n1 -w b --exact -G1 --mem=10", "bb"),
        ("-N1 -n1 -r1", "b"),
        ("-N1 -n1 --overlap", "a" * 19 + "b"),
    ],
)
def test_so_many_steps_run_at_once(line, hosts):
    assert "".join(sorted(part.node.name for part in fill(line))) == hosts


@pytest.mark.parametrize(
    ("line", "said"),
    [("-n9 -c1", "More processors"), ("-N3", "node configuration"), ("--mem=1G", "Memory"), ("--gres=gpu:3", "gres")],
)
def test_a_step_that_can_never_fit_gets_slurms_words(line, said):
    with pytest.raises(TooLarge, match=said):
        place(need_of(line), JOB.nodes, [])


OPTIONS = ["-N1", "-n1", "-n3", "-c2", "--exact", "--gres=none", "--gres=gpu:1", "--mem=100", "--gpus-per-task=1"]


@settings(derandomize=True, deadline=None, max_examples=examples(200))
@given(st.lists(st.lists(st.sampled_from(OPTIONS), max_size=5), max_size=8))
def test_no_core_gpu_or_memory_is_given_twice(steps):
    taken = []
    for options in steps:
        try:
            parts = place(need := need_of(" ".join(options)), JOB.nodes, taken) or []
        except TooLarge:
            continue
        assert sum(part.tasks for part in parts) in (0, need.tasks)
        taken += parts
    for node in JOB.nodes:
        own = [part for part in taken if part.node == node]
        for numbers in ([core for part in own for core in part.cores], [gpu for part in own for gpu in part.gpus]):
            assert len(numbers) == len(set(numbers))
        assert sum(part.memory for part in own) <= node.memory


@pytest.mark.parametrize(
    ("line", "binding", "gpus"),
    [
        ("-N1 -n2", "", [(0, 1), (0, 1)]),
        ("-N1 -n2 --gpus-per-task=1", "", [(0,), (1,)]),
        ("-N1 -n4", "single:2", [(0,), (0,), (1,), (1,)]),
        ("-N1 -n3", "verbose,map_gpu:1*2,0", [(1,), (1,), (0,)]),
        ("-N1 -n2", "mask_gpu:0x3,0x2", [(0, 1), (1,)]),
        ("-N1 -n1", "single:1", [(0, 1)]),
    ],
)
def test_gpus_of_each_task(line, binding, gpus):
    (part,) = place(need := need_of(line), JOB.nodes, [])
    assert [gpus_of_task(binding, need, part, task) for task in range(part.tasks)] == gpus


@pytest.mark.parametrize(
    ("line", "in_script", "in_command"),
    [
        ("scontrol requeue 100000007", Act.REQUEUE, Act.REQUEUE),
        ("scancel 100000007", Act.CANCEL, Act.CANCEL),
        ("scancel -s USR1 100000007", Act.SIGNAL, Act.SIGNAL),
        ("scontrol show job 100000007", Act.SHIM, Act.REAL),
        ("scontrol update job 100000007", Act.SHIM, Act.REFUSE),
        ("sbatch -d afterok:100000007 next.sh", Act.SHIM, Act.REFUSE),
        ("sbatch next.sh 1000000071", Act.NEXT, Act.NEXT),
        ("scancel 12", Act.NEXT, Act.NEXT),
    ],
)
def test_no_command_about_the_job_acts_on_its_block(line, in_script, in_command):
    name, *arguments = line.split()
    jobs = (JOB._replace(block=Block("12", "prolog"), is_script=is_script) for is_script in (True, False))
    assert [decide(job, name, arguments).act for job in jobs] == [in_script, in_command]


@pytest.mark.parametrize(
    ("spec", "tasks", "threads"),
    [
        ({"command": "./script.sh"}, 1, 4),
        ({"command": "A=1 mpiexec ./solver"}, 4, 1),
        ({"command": "srun tool -t $SLURM_CPUS_PER_TASK"}, 1, 4),
        ({"command": "./script.sh", "tasks": 2}, 2, 2),
        ({"command": "./script.sh", "nodes": 2}, 8, 1),
    ],
)
def test_four_cores_are_one_task_unless_the_job_is_plainly_mpi(spec, tasks, threads):
    assert division_of(spec | {"cores": 4}, 4)[:2] == (tasks, threads)


def test_cores_for_each_task_fill_a_script_that_states_no_tasks():
    assert Step.read(["-c2", "tool"], {"SLURM_JOB_NUM_NODES": "2"}).need(JOB).tasks == 4
