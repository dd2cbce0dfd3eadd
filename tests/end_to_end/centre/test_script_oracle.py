"""Generated batch scripts do the same under pilotq as under the real sbatch. `--scripts N` says how many."""

import contextlib
import os
import shlex

import pytest

from support import clusters, script_oracle
from support.basics import wait_for
from support.lab import Lab
from support.scripts import sh, with_shims

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(0)]

_ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL")


def run_all(lab, name, cases, *, real=False, expected=None, patience=15):
    """Returns what each script has done. On two nodes of its own, Slurm lays a job out in the same way every time."""
    lines = []
    for number, one in enumerate(cases):
        at_once = script_oracle.most_at_once(expected[one.seed]) if expected else None
        script_oracle.prepare(folder := lab.dir / name / str(one.seed), one, at_once, patience)
        lane = "a" if one.gpus or (number % 3 == 0 and "--exclusive" not in one.text) else "b"
        others = {"a": "node[3-4]", "b": "node[1-2]"}[lane]
        options = f"-x '{others}' ${{{lane}:+-d afterany:${lane}}} {'-a 3,5%1' * one.is_array}" if real else ""
        lines.append(f"cd {shlex.quote(str(folder))}; {lane}=$(sbatch --parsable {options} job.sh); echo ${lane}")
    lab.write(f"{name}.sh", "set -e; export FROM_SHELL=yes\n" + "\n".join(lines))
    ids = sh(lab, f"bash {name}.sh", timeout=60 + len(cases)).stdout.split()

    def ends():
        rows = [
            row.split("|") for row in sh(lab, "sacct -nXP -S 2020-01-01 -o jobid,state,exitcode").stdout.splitlines()
        ]
        found = [[row[1:] for row in rows if row[0].partition("_")[0] == one] for one in ids]
        return all(own and all(state.startswith(_ENDED) for state, _ in own) for own in found) and found

    statuses = wait_for(ends, f"the scripts under {name}", 120 + 20 * len(cases), 2)
    return {one.seed: status for one, status in zip(cases, statuses, strict=True)}


def compare(lab, name, cases, slurm, on_slurm):
    """`slurm` has the folder and the statuses of each script's real run."""
    expected = {one.seed: script_oracle.observed(slurm[one.seed][0], one, on_slurm=on_slurm) for one in cases}
    statuses = run_all(lab, name, cases, expected=expected, patience=5)

    def differences(one):
        (folder, status), own = slurm[one.seed], lab.dir / name / str(one.seed)
        real, found = (script_oracle.observed(place, one, on_slurm=on_slurm) for place in (folder, own))
        return script_oracle.differences(real | {"status": status}, found | {"status": statuses[one.seed]})

    return differences


def test_generated_scripts_do_what_they_do_under_sbatch(centre, request, tmp_path):
    lab, first = centre.lab, int(os.environ.get("FIRST_SEED", "0"))
    seeds = range(first, first + request.config.getoption("--scripts"))
    cases = [script_oracle.case(seed, f"{clusters.SLURM_PREFIX}/usr/bin") for seed in seeds]
    real_env = dict(lab.env)
    slurm = {}

    def ask_slurm(name, chosen, patience):
        lab.env, shims_env = real_env, lab.env
        statuses = run_all(lab, name, chosen, real=True, patience=patience)
        slurm.update({seed: (lab.dir / name / str(seed), status) for seed, status in statuses.items()})
        lab.env = shims_env

    ask_slurm("real", cases, 15)
    site = centre.init("main", cores_per_node=2, poll_interval="1s", max_block_time="12h", min_work="0s")
    site = {key: value for key, value in site.items() if key != "gpus_per_node"} | {"shared_nodes": None}
    site = {key: value for key, value in site.items() if value is not None}
    cpu = site | {"directives": ["--exclude=node1"], "max_nodes": 3, "node_granularity": 3}
    lab.configure(cluster=cpu, gpu=site | {"gpus_per_node": 2, "max_nodes": 1})
    lab.env = dict(real_env)
    checks = [(cases, compare(with_shims(lab), "on-slurm", cases, slurm, True))]
    with contextlib.closing(Lab(tmp_path)) as local:
        local.prefix, local.env = lab.prefix, local.env | {"SLURM_CONF": real_env["SLURM_CONF"]}
        local.local(cores=2, gpus_per_node=2)
        single = [one for one in cases if one.nodes == 1 and "--exclusive" not in one.text]
        checks.append((single, compare(with_shims(local), "local", single, slurm, False)))
    # On a busy machine, Slurm's steps may have started too far apart to be seen together.
    doubtful = {one for chosen, check in checks for one in chosen if "at once" in str(check(one))}
    if doubtful:
        lab.run("down")
        ask_slurm("again", sorted(doubtful), 60)
        lab.run("up")
    report = [f"{one.text}\n" + "\n".join(found) for chosen, check in checks for one in chosen if (found := check(one))]
    assert not report, f"{len(report)} differ:\n" + "\n\n".join(report)
