"""Reasons as batch systems word them, and the setting that each one points to."""

import pytest

from pilotq.config.site import Site
from pilotq.lrm.advice import advise


@pytest.mark.parametrize(
    ("lrm", "reason", "cure"),
    [
        ("slurm", "PartitionTimeLimit", "lower max_block_time (now 1h)"),
        ("slurm", "QOSMaxWallDurationPerJobLimit", "lower max_block_time"),
        ("slurm", "PartitionNodeLimit", "lower max_block_nodes (now 16)"),
        ("slurm", "AssocMaxNodePerJobLimit", "lower max_block_nodes"),
        ("slurm", "QOSMinNode", "raise node_granularity"),
        ("slurm", "QOSMinGRES", "set gpus_per_node (now 0)"),
        ("slurm", "QOSMinMemory", "raise memory_per_node"),
        ("slurm", "QOSMaxMemoryPerJob", "lower memory_per_node"),
        ("slurm", "More processors requested than permitted", "lower cores_per_node (now 1)"),
        ("slurm", "PartitionConfig", "cores_per_node (1)"),
        ("slurm", "QOSMaxJobsPerUserLimit", "lower max_blocks (now 20)"),
        ("slurm", "AssocMaxSubmitJobLimit\nJob violates accounting/QOS policy", "lower max_blocks"),
        (
            "slurm",
            "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)",
            "max_blocks",
        ),
        ("slurm", "QOSMaxCpuPerUserLimit", "lower max_nodes (now 16)"),
        ("slurm", "AssocGrpCPURunMinutesLimit", "lower max_nodes"),
        ("slurm", "AssocGrpBillingMinutes", "no time left"),
        ("slurm", "Invalid account or account/partition combination specified", "set project (now unset)"),
        ("slurm", "ReqNodeNotAvail, Reserved for maintenance", "maintenance"),
        ("slurm", "Resources", "busy"),
        ("slurm", "JobState=PENDING Reason=Priority Partition=held TimeLimit=01:00:00 QOS=qosmin", "busy"),
        ("slurm", "JobHeldUser", "scontrol release"),
        ("slurm", "JobHeldAdmin", "administrators"),
        ("slurm", "sbatch: command not found", "check lrm (now slurm)"),
        ("pbs", "Not Running: Insufficient amount of resource: ncpus (R: 8 A: 0 T: 64)", "busy"),
        ("pbs", "Can Never Run: Insufficient amount of resource: ncpus (R: 99 A: 8 T: 8)", "no node has"),
        ("pbs", "Not Running: User has reached queue small running job limit.", "lower max_blocks"),
        ("pbs", "Not Running: Job would cross dedicated time boundary", "maintenance"),
        ("pbs", "Not Running: Job would conflict with reservation or top job", "busy"),
        ("pbs", "Not Running: Queue not started.", "closed"),
        ("pbs", "qsub: Job violates queue and/or server resource limits", "check min_block_time (now unset)"),
        ("torque", "held (u)", "qrls"),
        ("sge", "error state (Eqw)", "qmod -cj"),
        ("lsf", "RUNLIMIT: Cannot exceed queue's hard limit(s). Job not submitted.", "lower max_block_time"),
        ("lsf", "User has reached the per-user job slot limit of the queue;", "lower max_nodes"),
        ("lsf", "Not enough hosts to meet the job's spanning requirement;", "busy"),
        ("lsf", "Job requirements for reserving resource (mem) not satisfied: 4 hosts;", "memory_per_node"),
        ("lsf", "PSUSP", "bresume"),
        ("htcondor", "held: Job has gone over cgroup memory limit of 128 megabytes", "raise memory_per_node"),
        ("cobalt", "maxrun_hold", "lower max_blocks"),
    ],
)
def test_a_reason_names_its_setting(lrm, reason, cure):
    assert cure in advise(Site("a", lrm), reason)


@pytest.mark.parametrize("reason", ["", "COMPLETED", "TIMEOUT", "JobState=PENDING Reason=None Partition=priority"])
def test_there_is_no_advice_without_a_cause(reason):
    assert advise(Site("a", "slurm"), reason) is None
