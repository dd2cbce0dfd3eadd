"""Generates batch scripts, and reads what each has done in terms that don't depend on where it ran."""

import re
from collections import Counter
from random import Random
from typing import NamedTuple

from pilotq.lrm.allocation.hostlist import expand

# Each call leaves a file. In a farm it also counts the tasks that run at once, and stays until no more arrive.
PROBE = r"""#!/bin/bash
PATH=/usr/bin:/bin own=$1.$HOSTNAME.$$ most=0 quiet=0
if [[ $2 ]]; then
    read -r wanted patience <"wanted-$1"
    touch "running/$own"
    for ((waited = 0; quiet < patience || (waited < 300 && most < wanted); waited++, quiet++)); do
        now=(running/*)
        ((${#now[@]} > most)) && most=${#now[@]} quiet=0
        [[ -e seen-$1 ]] && break
        sleep 0.1
    done
    touch "seen-$1"; rm "running/$own"
fi
{
    echo "tag=$1"; echo "at_once=$most"; echo "cpus=$(grep Cpus_allowed_list /proc/self/status | cut -f2)"
    env | grep -E '^(SLURM|CUDA_V|ROCR_|ZE_|GPU_DEV|GIVEN|FROM_SHELL)'
} >"probes/$own"
"""
# These describe Slurm's own workings, or the cluster.
_NOT_COMPARED = re.compile(
    r"SLURM_(TOPOLOGY.*|JOB_(START|END)_TIME|PRIO_PROCESS|TASK_PID|SCRIPT_CONTEXT|OOM_KILL_STEP|CLUSTER_NAME|CONF|PREFIX"
    r"|GET_USER_ENV|SUBMIT_HOST|CPU_BIND.*|LAUNCH_NODE_IPADDR|SRUN_COMM.*|STEP_LAUNCHER_PORT|UMASK|DISTRIBUTION"
    r"|JOB_(ACCOUNT|QOS)|JOB_DEPENDENCY)|SLURMD_(DEBUG|TRES_BIND)"
)
# srun passes its own options on to its tasks, for the steps that they may start.
_OPTIONS_OF_STEP = re.compile(
    r"SLURM_(TRES_.*|MEM_PER_.*|GPUS(_PER_.*)?|NTASKS_PER_.*|EXPORT_ENV|CPUS_PER_GPU|LABELIO)"
)
_GPU_LISTS = ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS")
_OTHER_MAKERS = ("ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "GPU_DEVICE_ORDINAL")


class Case(NamedTuple):
    seed: int
    text: str
    nodes: int
    gpus: int
    states_memory: bool
    is_array: bool


def case(seed, slurm_path):
    """Returns a script for nodes of two cores. Only one node has GPUs. `slurm_path` is where the real srun is."""
    random = Random(seed)
    choose, sometimes = random.choice, lambda chance: random.random() < chance
    gpus = choose((0, 0, 0, 1, 2, 2))
    nodes = 1 if gpus else choose((1, 1, 2))
    each, threads = choose(((1, 1), (2, 1), (2, 1), (1, 2)))
    tasks = each * nodes - (nodes == each == 2 and sometimes(0.25))
    header = _size(random, nodes, each, tasks, threads) + _gpus(random, gpus, tasks)
    memory = choose(["", "", "--mem=300", "--mem 1G", "--mem-per-cpu=150M", *["--mem-per-gpu=200"] * bool(gpus)])
    is_array, shebang = (
        sometimes(0.1),
        choose(("/bin/bash", "/bin/bash", "/bin/bash -l", "/bin/sh", "/usr/bin/env bash")),
    )
    export = choose(("", "", "", "--export=ALL,GIVEN=1", "--export=NONE", "--export=GIVEN=2,FROM_SHELL"))
    if shebang == "/bin/sh" and "ALL" not in export:
        export = ""
    header += [memory, export, "--array=3,5" * is_array, choose(("-t 5", "--time=0:04:30", "")), "-o out.%a" * is_array]
    header += ["--exclusive"] * (not gpus and sometimes(0.1)) + ["--no-requeue"] * sometimes(0.2)
    header += ["--mail-type=END"] * sometimes(0.2)
    # This is what `module load slurm` does.
    lines = [f"export PATH={slurm_path}:$PATH"] * (shebang != "/bin/sh") + [
        "cd ${SLURM_ARRAY_TASK_ID:-.}",
        "rm -f probes/* said ready-* seen-*",  # After many failures on a new node, pilotq tries a job on another.
        "./probe job",
    ]
    for number in range(random.randint(1, 3)):
        lines.append(_action(random, f"s{number}", nodes, tasks, gpus, "bash" in shebang, header))
    lines.append(choose(("", "", "exit 3", "srun -n1 /bin/sh -c 'exit 4'", "trap 'echo bye >>said' EXIT; false")))
    random.shuffle(header)
    text = "\n".join([f"#!{shebang}", *(f"#SBATCH {option}" for option in header if option), *lines, ""])
    return Case(seed, text, nodes, gpus, bool(memory), is_array)


def _size(random, nodes, each, tasks, threads):
    choose = random.choice
    options = [choose((f"-N{nodes}", f"--nodes={nodes}", f"-N {nodes}-{nodes}"))]
    counts = [f"-n {tasks}", f"--ntasks={tasks}", *[f"--ntasks-per-node={each}"] * (tasks == each * nodes)]
    options.append(choose(counts + [""] * 2 * (each == 1)))
    return [*options, choose((f"-c{threads}", f"--cpus-per-task {threads}", *[""] * 2 * (threads == 1)))]


def _gpus(random, gpus, tasks):
    ways = [f"--gres=gpu:{gpus}", f"-G {gpus}", f"--gpus-per-node={gpus}"]
    return [random.choice(ways + [f"--gpus-per-task={gpus // tasks} -n{tasks}"] * 2 * (gpus >= tasks))] * bool(gpus)


def _action(random, tag, nodes, tasks, gpus, is_bash, header):
    choose, status = random.choice, f"echo {tag} $? >>said"
    one = choose(("-N1 -n1", "--nodes=1 --ntasks=1"))
    of_gpus = [""]
    if gpus and any("--gres" in option for option in header):
        of_gpus += ["--gres=gpu:1", "--gres=gpu:1", "--gres=none"]
    if gpus and any("-G" in option for option in header):
        of_gpus += ["-G1", "--gpus=1"]
    sharing = choose(("--exclusive", "--exact", "--exact", "-c1", "", "--overlap"))
    of_memory = choose(("", "", "--mem=100")) if any(re.match("--mem[ =]", option) for option in header) else ""
    farm = f"srun {one} {sharing} {choose(of_gpus)} {of_memory} ./probe {tag} farm &"
    layout = choose(("", "", "-l", "-m cyclic", "--cpu-bind=none", f"-n{tasks}", one, f"-n{tasks + 4}", "-c1"))
    binding = choose(("", "--gpu-bind=single:1", "--gpu-bind=none", "--gpu-bind=map_gpu:0")) if gpus else ""
    ready = f"until [ -e ready-{tag} ]; do sleep 0.1; done"
    catcher = f"trap 'echo {tag} task >>said; exit 0' USR1; touch ready-{tag}; while :; do sleep 0.1; done"
    actions = [
        *[f"srun {layout} {binding} ./probe {tag}; {status}"] * 3,
        *[f"for i in $(seq {random.randint(2, 4)}); do {farm} done; wait"] * 3,
        f"for i in 1 2; do srun {one} ./probe {tag}$i; done",
        f"srun -o {tag}-%t.txt /bin/sh -c 'echo $SLURM_PROCID; exit $SLURM_PROCID'; {status}",
        f"echo words | srun -l /bin/cat | sort >{tag}.txt",
        f"mpiexec /bin/echo rank | wc -l >{tag}.txt",
        f"scontrol show hostnames $SLURM_JOB_NODELIST | wc -l >{tag}.txt",
        f'srun {one} /bin/bash -c "PATH=/bin; {catcher}" & {ready}; scancel --signal=USR1 $OWN; wait $!; {status}',
        f"trap 'echo {tag} script >>said; touch ready-{tag}' USR2; scancel -b -s USR2 $OWN; {ready}",
    ]
    if nodes > 1:
        last = "$(scontrol show hostnames | tail -n1)"
        actions += [f"srun {one} -w {last} ./probe {tag}-placed", f"srun -r1 {one} ./probe {tag}-placed"]
        actions += [f"srun --ntasks-per-node=1 -n{nodes} ./probe {tag}"]
    own = "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
    return choose(actions).replace("$OWN", own)


def prepare(folder, one, at_once=None, patience=15):
    """The tasks of a farm wait for `at_once` of them, and then for `patience` tenths of a second without a new one."""
    for place in _places(folder, one):
        for name in ("probes", "running"):
            (place / name).mkdir(parents=True)
        (place / "probe").write_text(PROBE)
        (place / "probe").chmod(0o755)
        for tag in ("s0", "s1", "s2"):
            (place / f"wanted-{tag}").write_text(f"{(at_once or {}).get(tag, 0)} {patience}\n")
    (folder / "job.sh").write_text(one.text)


def _places(folder, one):
    return [folder / "3", folder / "5"] if one.is_array else [folder]


def observed(folder, one, *, on_slurm):
    """Off Slurm, jobs are not pinned, and only one maker's GPUs are named."""
    return {place.name if one.is_array else "": _of_job(place, one, on_slurm) for place in _places(folder, one)}


def most_at_once(observation):
    return {
        tag: probes["at once"] for job in observation.values() for tag, probes in job.items() if "at once" in probes
    }


def _of_job(folder, one, on_slurm):
    rows = [dict(line.split("=", 1) for line in path.read_text().splitlines()) for path in folder.glob("probes/*")]
    job = next((row for row in rows if row["tag"] == "job"), None)
    files = {path.name: path.read_text() for path in (*folder.glob("s*.txt"), *folder.glob("said"))}
    found = {"files": files}
    for tag in sorted({row["tag"] for row in rows}):
        own = [row for row in rows if row["tag"] == tag]
        at_once = max(int(row["at_once"]) for row in own)
        tasks = [_task(row, job, one, on_slurm, is_farm=bool(at_once)) for row in own]
        found[tag] = {"tasks": sorted(tasks, key=lambda task: task.get("SLURM_PROCID"))}
        if at_once:
            # Which step gets which node, core or GPU varies. Those that run at once must share as much as under Slurm.
            first = [row for row in own if int(row["at_once"]) == at_once]
            found[tag] |= {"at once": at_once, "spread": _spread(first, at_once, on_slurm)}
    return found


def _spread(rows, at_once, on_slurm):
    places = ("cpus", "CUDA_VISIBLE_DEVICES") if on_slurm else ("CUDA_VISIBLE_DEVICES",)
    distinct = (Counter((row["SLURMD_NODENAME"], row.get(name) or None) for row in rows) for name in places)
    return [min(len(counts), at_once) for counts in distinct]


def _task(row, job, one, on_slurm, is_farm):
    hosts, gpus = expand(job["SLURM_JOB_NODELIST"]), job.get("CUDA_VISIBLE_DEVICES", "").split(",")
    is_step = row is not job
    skipped = {"at_once", "cpus", *(() if on_slurm else (*_OTHER_MAKERS, "SLURM_JOB_PARTITION"))}
    skipped |= set() if one.states_memory else {"SLURM_MEM_PER_CPU"}  # This is the cluster's default.
    skipped |= {"SLURMD_NODENAME", "SLURM_STEP_NODELIST", "SLURM_STEP_ID", "SLURM_STEPID"} if is_farm else set()
    # Slurm passes over a node on which the step before is still ending.
    is_anywhere = len(hosts) > 1 and row.get("SLURM_STEP_NUM_NODES") == "1" and not row["tag"].endswith("placed")
    skipped |= {"SLURMD_NODENAME", "SLURM_STEP_NODELIST"} if is_anywhere else set()
    is_uneven = is_anywhere and "," in job["SLURM_JOB_CPUS_PER_NODE"]
    skipped |= {"SLURM_CPUS_ON_NODE"} if is_uneven else set()
    task = {
        name: value
        for name, value in row.items()
        if value
        and not (name in skipped or _NOT_COMPARED.fullmatch(name) or (is_step and _OPTIONS_OF_STEP.fullmatch(name)))
    }
    for name, value in task.items():
        if name.endswith(("NODELIST", "NODENAME")):
            task[name] = [hosts.index(host) for host in expand(value)]
        elif name in ("SLURM_JOB_ID", "SLURM_JOBID", "SLURM_ARRAY_JOB_ID"):
            task[name] = int(value) == int(job["SLURM_JOB_ID"]) or name == "SLURM_ARRAY_JOB_ID"
        elif name in (*_GPU_LISTS, *_OTHER_MAKERS):
            task[name] = len(value.split(",")) if is_farm else [gpus.index(gpu) for gpu in value.split(",")]
        elif name == "SLURM_SUBMIT_DIR":
            task[name] = value.rpartition("/")[2]
    if on_slurm and (is_step or one.nodes == 1) and not is_uneven:
        cpus, of_job = _cpus(row), _cpus(job)
        task["cores"] = len(cpus)
        if not is_farm and one.nodes == 1:
            task["cores"] = [of_job.index(cpu) for cpu in cpus]
    return task


def _cpus(row):
    return [int(name[1:]) for name in expand(f"c[{row['cpus']}]")]


def differences(expected, found, path=""):
    if (
        isinstance(expected, list)
        and isinstance(found, list)
        and len(expected) == len(found)
        and path.endswith("tasks")
    ):
        expected, found = dict(enumerate(expected)), dict(enumerate(found))
    if not (isinstance(expected, dict) and isinstance(found, dict)):
        return [] if expected == found else [f"{path}: Slurm has {expected!r:.300}, and pilotq {found!r:.300}"]
    keys = sorted(expected.keys() | found.keys(), key=str)
    return [line for key in keys for line in differences(expected.get(key), found.get(key), f"{path}/{key}")]
