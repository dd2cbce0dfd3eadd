"""Turns a batch system's reason why a block waits or was refused into advice on what to change."""

import re

from ..config.site import Site
from ..model.text import format_duration, format_size

_TIME = "blocks are longer than the batch system allows; lower {lengths}, or choose another queue"
_WIDTH = "blocks are wider than the batch system allows; lower max_block_nodes (now {width}), or choose another queue"
_NODE = "no node has what a block asks for; check {node}, queue and directives"
_JOBS = "there is a limit on your number of batch jobs; lower max_blocks (now {blocks}) to get fewer and wider blocks"
_TOTAL = "you or your group use all that is allowed at once; wait, or lower max_nodes (now {nodes})"
_BUSY = (
    "the cluster is busy; wait, or lower max_block_time (now {time}) or max_block_nodes (now {width}) to fit its gaps"
)

# The first match wins, so specific patterns come before general ones.
_RULES = (
    (
        r"command not found",
        "its commands are not on the scheduler's PATH; load their module and restart it with `pilotq down`, "
        "check lrm (now {lrm}), or set ssh",
    ),
    (
        r"unable to contact|cannot connect to server|unable to send message|find address (of|for)|LSF is down"
        r"|not responding|gave no answer|socket timed out|unable to connect to|connection to the server .* was refused",
        "the batch system does not answer; pilotq keeps trying, and command_timeout gives a slow one longer",
    ),
    (
        r"(can't|cannot|failed to|unable to) (open|chdir|access)|SHADOW_EXCEPTION|FileSystemDomain",
        "the compute nodes can't use {workdir}; set workdir to a folder that they share",
    ),
    (
        r"current-context must exist|cannot locate context|context was not found",
        "kubectl has no such cluster; set context to one that `kubectl config get-contexts` lists, or set $KUBECONFIG "
        "and restart the scheduler with `pilotq down`",
    ),
    (
        r"ImagePull|ErrImage|InvalidImageName",
        "the nodes can't get the image; check image (now {image}), or name a Secret for its registry with the "
        'directive spec.imagePullSecrets = [{{name = "NAME"}}]',
    ),
    (
        r"FailedMount|persistentvolumeclaim .* not found|unbound .{0,20}PersistentVolumeClaim|hostPath volumes",
        "pods can't mount a folder; in volumes, give a claim that all nodes can mount for {workdir}",
    ),
    (r"must specify .{0,30}memory", "the namespace wants pods to state their memory; set memory_per_node"),
    (r"violates PodSecurity", "the namespace allows no such pod; add the fields that it names with directives"),
    (
        r"exceeded quota",
        "the namespace's quota has no room; wait, ask for more, or lower max_nodes (now {nodes}) or {node}",
    ),
    (r"nodes are available", "no node has room for a pod; wait, or check {node} and directives"),
    (r"scheduling is stopped|submission .{0,30}is disabled", "the queue is closed; wait, or set another queue"),
    (r"\bE[hR]*qw?\b|error state", "the block could not start; `qstat -j ID` says why, and `qmod -cj ID` tries again"),
    (
        r"over (cgroup )?memory limit|OUT_OF_MEMORY|TERM_MEMLIMIT|OOMKilled",
        "the block ran out of memory; raise memory_per_node",
    ),
    (r"urgency 0", "the block is held; take --urgency out of directives, or release it with `flux job urgency ID 16`"),
    (r"JobHeldAdmin|admin_hold|held \([os]+\)", "the system or its administrators hold the block; ask them why"),
    (r"Dependency|dep_hold|dep_fail|BeginTime", "the block waits for a time or another job; check directives"),
    (r"held|user_hold|PSUSP", "the block is held; release it with `{release} ID`, and take any hold out of directives"),
    (
        r"Grp\w*(?<!Run)Minutes|GrpWall|(insufficient|out of) (funds|balance|allocation)"
        r"|(account|allocation|project).{0,40}(expired|exhausted|overdrawn)",
        "the project has no time left; set another project (now {project}), or ask for more",
    ),
    (
        r"InvalidQOS|invalid qos|QOSNotAllowed",
        "the QOS is not one that you may use here; check --qos in directives, and $SBATCH_QOS",
    ),
    (
        r"(invalid|unknown|no valid) (account|project)|InvalidAccount|AccountNotAllowed|project .* does not exist"
        r"|(must|please) specify an? (account|project)|(account|project).{0,20}required",
        "the batch system wants a project that you belong to; set project (now {project})",
    ),
    (
        r"invalid partition|unknown queue|no such queue|no (default )?(partition|queue) specified|cannot use the queue"
        r"|invalid queue|queue .{0,60}not valid|namespaces .* not found"
        r"|access to queue is denied|unauthorized request|not permitted to use this partition",
        "there is no such queue, or you may not use it; set queue (now {queue})",
    ),
    (
        r"Partition(Down|Inactive)|queue (is )?not (enabled|started)|queue .{0,40}(closed|inactive|disabled)",
        "the queue is closed; wait, or set another queue (now {queue})",
    ),
    (
        r"ReqNodeNotAvail|reserved for maintenance|dedicated time|^Reservation\b",
        "nodes are down or reserved; if maintenance is near, a lower max_block_time (now {time}) fits before it",
    ),
    (r"PartitionTimeLimit|MaxWall|MinutesPerJob|time limit is invalid|RUNLIMIT: |max walltime|walltime limit", _TIME),
    (r"duration .{0,30}exceeds policy limit", _TIME),
    (r"not enough total nodes|requested nnodes .{0,20}exceeds policy limit", _WIDTH),
    (r"QOSMinGRES", "the queue is for jobs with GPUs; set gpus_per_node (now {gpus}), or choose another queue"),
    (
        r"QOSMinMem",
        "the queue is for jobs with more memory; raise memory_per_node (now {memory})",
    ),
    (
        r"QOSMin|too few (tasks|processors)",
        "blocks are too small for the queue; raise node_granularity (now {granule}) or cores_per_node (now {cores})",
    ),
    (
        r"MaxMem(ory)?PerJob",
        "blocks ask for too much memory; lower memory_per_node (now {memory}) or max_block_nodes (now {width})",
    ),
    (
        r"MaxGRESPerJob",
        "blocks ask for too many GPUs; lower gpus_per_node (now {gpus}) or max_block_nodes (now {width})",
    ),
    (
        r"MaxCpuPerJob|more processors requested",
        "blocks ask for too many cores; lower cores_per_node (now {cores}) or max_block_nodes (now {width})",
    ),
    (r"PartitionNodeLimit|MaxNodePerJob|node count specification invalid|too many (tasks|processors)", _WIDTH),
    (
        r"parallel environment .* does not exist|no (access to|matching) parallel environment",
        "set parallel_environment (now {environment}) to one that `qconf -spl` lists and the queue has",
    ),
    (r"unknown resource", "the batch system knows no such resource; check directives, exclusive and gpus_per_node"),
    (
        r"PartitionConfig|BadConstraints|MaxMemPer|PerNode\b|configuration is not available|can not be satisfied"
        r"|invalid (generic resource|feature)|can never run|feasible nodes|no slot has|no machines matched"
        r"|requirements? .{0,60}not satisfied|unsatisfiable",
        _NODE,
    ),
    (
        r"no suitable queues|(exceeds|violates) queue.{0,20} resource limits|rejected by all possible destinations"
        r"|policy limit",
        "no queue takes such a block; check min_block_time (now {least}), max_block_time (now {time}), "
        "node_granularity (now {granule}), max_block_nodes (now {width}) and {node}",
    ),
    (
        r"(Max|Grp)(Submit)?Jobs?|(QOS|Association)JobLimit|maxrun_hold|(running|pending|queued) job limit"
        r"|maximum number of jobs|would exceed .{0,40}limit|jobs are allowed per user|pending job threshold",
        _JOBS,
    ),
    (r"\b(QOS|Assoc)(Max|Grp|\w*Limit)|slot limit|limit .{0,60}(reached|exceeded)|exceeds limit in rule", _TOTAL),
    (
        r"violates accounting/QOS policy",
        "a limit of your account is in the way; lower max_block_time, max_block_nodes or max_blocks",
    ),
    (r"only offers \d+ slots", "too few slots are free; wait, or lower cores_per_node (now {cores})"),
    (
        r"\b(Resources|Priority|Licenses)\b|insufficient amount of resource|not enough|conflict with reservation"
        r"|ineligible state|it is full|serving other users|nodes required for job are",
        _BUSY,
    ),
)
_RELEASE = {"slurm": "scontrol release", "lsf": "bresume", "htcondor": "condor_release"}
_ON_PURPOSE = re.compile(r"cancel|preempt|deadline|removed|evicted|deleted", re.I)
_WALLTIME = re.compile(r"timeout|runlimit", re.I)
# Only a change of the settings, or of the machine, can cure a refusal with these words.
_PERMANENT_REFUSAL = re.compile(
    r"invalid (partition|queue|qos|account|generic resource|feature)|unknown (queue|resource)|no such queue"
    r"|parallel environment .* does not exist|configuration is not available|unrecognized option",
    re.I,
)


def ended_on_purpose(words: str) -> bool:
    """Says whether a user, an administrator or a preemption ended the block."""
    return bool(_ON_PURPOSE.search(words))


def ended_at_walltime(words: str) -> bool:
    return bool(_WALLTIME.search(words))


def is_permanent_refusal(words: str) -> bool:
    return bool(_PERMANENT_REFUSAL.search(words))


def advise(site: Site, reason: str) -> str | None:
    """Returns one sentence of advice for a status reason, an explanation or a refusal, or None if no rule matches."""
    # Only the Reason of a Slurm explanation is used, because the names of its other fields could match a rule.
    said = found[1] if (found := re.search(r"\bJobState=\S+ Reason=(\S+)", reason)) else reason
    text = next((text for pattern, text in _RULES if re.search(pattern, said, re.I)), None)
    return text and text.format_map(_settings(site))


def _settings(site: Site) -> dict[str, object]:
    memory = format_size(site.memory_per_node) if site.memory_per_node else "unset"
    longest, least = (format_duration(one) if one else "unset" for one in (site.max_block_time, site.min_block_time))
    exported = {name: f"{value}, from ${name}" for name, value in site.submit_env.items()}
    return {
        "lrm": site.lrm,
        "image": site.image,
        "queue": site.queue or exported.get("SBATCH_PARTITION", "unset"),
        "project": site.project or exported.get("SBATCH_ACCOUNT", "unset"),
        "environment": site.parallel_environment or "unset",
        "workdir": site.workdir,
        "time": longest,
        "width": site.widest_block,
        "nodes": site.max_nodes,
        "blocks": site.max_blocks,
        "cores": site.cores_per_node,
        "memory": memory,
        "gpus": site.gpus_per_node,
        "lengths": f"max_block_time (now {longest})"
        + (f" and min_block_time (now {least})" if site.min_block_time else ""),
        "granule": site.node_granularity,
        "least": least,
        "node": f"cores_per_node ({site.cores_per_node}), memory_per_node ({memory}), "
        f"gpus_per_node ({site.gpus_per_node})",
        "release": _RELEASE.get(site.lrm, "qrls"),
    }


def is_busy_refusal(words: str) -> bool:
    """Slurm refuses to change a job until its accounting has recorded the last change, which takes some seconds.

    PBS refuses in a job's first seconds.
    """
    busy = r"try again|not available right now|timed out|unable to contact|invalid for state of job"
    return bool(re.search(busy, words, re.I))
