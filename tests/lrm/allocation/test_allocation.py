"""What a process learns of the allocation around it, and what its jobs are told."""

import socket
import time

import pytest

from pilotq.config.attributes import LIMITS
from pilotq.lrm.allocation.base import JobShare
from pilotq.lrm.allocation.current import current_allocation
from pilotq.lrm.allocation.environment import (
    command_environment,
    job_variables,
    scratch_variables,
    without_batch_variables,
)
from pilotq.lrm.allocation.hostlist import expand
from pilotq.lrm.allocation.slurm import passed_limits
from pilotq.model.resources import Resources

HOST = socket.gethostname()


def written(tmp_path, text):
    (path := tmp_path / "hosts").write_text(text)
    return str(path)


def test_outside_an_allocation_the_users_own_variables_stay():
    env = {"OMP_NUM_THREADS": "2", "TMPDIR": "/t", "JOB_ID": "mine", "SLURM_CONF": "/c", "LS_COLORS": "x"}
    assert current_allocation(env) is None
    assert without_batch_variables(env) == env


def test_an_allocations_variables_and_the_servers_secrets_reach_no_block():
    kept = {"PATH": "/bin", "SLURM_CONF": "/c", "SGE_ROOT": "/s", "_CONDOR_SCHEDD_HOST": "h"}
    outer = {
        "SLURM_JOB_ID": "1",
        "SLURM_MEM_PER_CPU": "9",
        "CUDA_VISIBLE_DEVICES": "3",
        "TMPDIR": "/job",
        "PMI_RANK": "0",
    }
    assert command_environment(kept | outer | {"SBATCH_TIMELIMIT": "1", "PILOTQ_REDIS_URL": "redis://:pw@h"}) == kept


@pytest.mark.parametrize(
    ("lrm", "env", "variable", "text", "cores", "launcher"),
    [
        ("pbs", {"PBS_JOBID": "7", "NCPUS": "4"}, "PBS_NODEFILE", f"{HOST}\nb\n", 4, "pbsdsh"),
        ("torque", {"PBS_JOBID": "7", "PBS_NUM_PPN": "2"}, "PBS_NODEFILE", f"{HOST}\n{HOST}\nb\nb\n", 2, "pbsdsh"),
        ("sge", {"JOB_ID": "7", "SGE_JOB_SPOOL_DIR": "/s"}, "PE_HOSTFILE", f"{HOST} 3 q\nb 5 q\n", 3, "qrsh"),
        ("lsf", {"LSB_JOBID": "7", "LSB_MCPU_HOSTS": f"{HOST} 6 b 6 "}, "UNUSED", "", 6, "blaunch"),
        ("cobalt", {"COBALT_JOBID": "7"}, "COBALT_NODEFILE", f"{HOST}\nb\n", None, "ssh"),
    ],
)
def test_hosts_and_cores(tmp_path, lrm, env, variable, text, cores, launcher):
    allocation = current_allocation(env | {variable: written(tmp_path, text)})
    assert (allocation.lrm, allocation.id, allocation.hosts, allocation.cores) == (lrm, "7", [HOST, "b"], cores)
    assert allocation.on_each_node(["agent"])[-2:] == [launcher, "agent"]


def test_slurms_memory_gpus_and_where_the_shell_is():
    env = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "n1", "SLURM_CPUS_ON_NODE": "4", "SLURM_MEM_PER_CPU": "256"}
    on_node = current_allocation(env | {"SLURMD_NODENAME": "n1", "CUDA_VISIBLE_DEVICES": "2,3"})
    assert (on_node.memory, on_node.gpus, on_node.on_each_node(["agent"])) == (1 << 30, ["2", "3"], ["agent"])
    assert current_allocation(env).on_each_node(["agent"])[-2:] == ["srun", "agent"]


@pytest.mark.parametrize(
    "env",
    [
        {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "n[1-", "SLURM_CPUS_ON_NODE": "many", "SLURM_MEM_PER_NODE": "0"},
        {"PBS_JOBID": "7", "PBS_NODEFILE": "/no/such"},
        {"_CONDOR_JOB_AD": "/no/such", "CUDA_VISIBLE_DEVICES": "10000"},
    ],
)
def test_a_damaged_description_gives_this_node_and_no_guesses(env):
    allocation = current_allocation(env)
    assert (allocation.hosts, allocation.cores, allocation.memory, allocation.gpus) == ([HOST], None, None, [])


@pytest.mark.parametrize(
    ("env", "command", "answer", "left"),
    [
        ({"PBS_JOBID": "7"}, "qstat", "resources_used.walltime = 00:10:00 Resource_List.walltime = 01:00:00", 3000),
        ({"LSB_JOBID": "7"}, "bjobs", "1:30 L", 5400),
        ({"LSB_JOBID": "7"}, "bjobs", "1:30 E", None),
        ({"SLURM_JOB_ID": "7"}, "squeue", "1900000000|UNLIMITED", None),
    ],
)
def test_the_end_time_is_asked_for(bench, env, command, answer, left):
    end = current_allocation(env | {"PATH": str(bench.command(command, f"echo '{answer}'"))}).end_time()
    assert end == (left and pytest.approx(time.time() + left, abs=10))


@pytest.mark.parametrize(
    ("agent", "wanted"),
    [
        ({"SLURM_JOB_ID": "7"}, {"SLURM_JOB_NODELIST": "a,b", "SLURM_JOB_CPUS_PER_NODE": "3(x2)"}),
        ({"PBS_JOBID": "7"}, {"NCPUS": "3", "PBS_NODEFILE": "/h", "HYDRA_HOST_FILE": "/h"}),
        ({"PBS_JOBID": "7", "PBS_NUM_PPN": "64"}, {"PBS_NUM_PPN": "3", "PBS_NP": "6"}),
        ({"LSB_JOBID": "7", "LSB_HOSTS": "z"}, {"LSB_MCPU_HOSTS": "a 3 b 3", "LSB_HOSTS": "a a a b b b"}),
        ({"SGE_JOB_SPOOL_DIR": "/s", "NSLOTS": "64"}, {"NSLOTS": "6"}),
        ({"COBALT_JOBID": "7"}, {"COBALT_JOBID": "7", "COBALT_JOBSIZE": "2"}),
        ({}, {"OMPI_MCA_orte_default_hostfile": "/h"}),
    ],
)
def test_a_job_sees_its_own_share(agent, wanted):
    assert wanted.items() <= job_variables(current_allocation(agent), JobShare(["a", "b"], Resources(3), "/h")).items()


@pytest.mark.parametrize(
    ("agent", "wanted", "given"),
    [
        ({"SLURM_JOB_ID": "7", "TMPDIR": "/tmp"}, "/mine", "/mine"),
        ({"SLURM_JOB_ID": "7", "TMPDIR": "/tmp"}, "/unusable", "/tmp"),
        ({"SLURM_JOB_ID": "7", "TMPDIR": "/local/7"}, "/mine", "/local/7"),
        ({"SGE_JOB_SPOOL_DIR": "/s", "TMPDIR": "/tmp/7.1"}, None, "/tmp/7.1"),
        ({"LSB_JOBID": "7"}, "/mine", "/mine"),
    ],
)
def test_a_job_keeps_its_tmpdir_unless_the_cluster_gives_another(agent, wanted, given):
    assert scratch_variables(current_allocation(agent), wanted, "/mine".__eq__) == {"TMPDIR": given}


@pytest.mark.parametrize(
    ("passed", "excepted", "wanted"),
    [
        ("ALL", "(null)", set(LIMITS)),
        ("NONE", "(null)", set()),
        ("STACK,CORE", "(null)", {"STACK", "CORE"}),
        ("(null)", "MEMLOCK,CPU", set(LIMITS) - {"MEMLOCK", "CPU"}),
        ("(null)", "ALL", set()),
    ],
)
def test_jobs_get_only_the_limits_that_slurm_would_pass_on(passed, excepted, wanted):
    config = f"PropagateResourceLimits = {passed}\nPropagateResourceLimitsExcept = {excepted}\n"
    assert set(passed_limits(config)) == wanted


def test_host_lists():
    assert expand("a[08-10],b,r[1,3]n[1-2]") == ["a08", "a09", "a10", "b", "r1n1", "r1n2", "r3n1", "r3n2"]
    for text in ("a[2-1]", "a[1", "a,,b", "a[1-999999]b[1-9]"):
        with pytest.raises(ValueError, match="hosts"):
            expand(text)
