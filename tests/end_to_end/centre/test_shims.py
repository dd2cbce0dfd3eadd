"""The same calls go to real Slurm and to the shims, whose jobs run in that Slurm's blocks."""

import re

import pytest

from support.scripts import sh, with_shims

pytestmark = pytest.mark.cluster

JOB = """#!/bin/bash
#SBATCH -J arr -a 1-3:2%1 -t 5 --mem 50 -p main -A physics -o %x-%2a.out
echo $SLURM_JOB_NAME $SLURM_ARRAY_TASK_{ID,COUNT,MIN,MAX,STEP} $((SLURM_JOB_ID - SLURM_ARRAY_JOB_ID))
echo $SLURM_MEM_PER_NODE
echo $SLURM_JOB_NUM_NODES $SLURM_CPUS_ON_NODE $SLURM_JOB_PARTITION $SLURM_JOB_ACCOUNT $SLURM_PROCID "$1" >&2
"""
STEPS = """#!/bin/bash
#SBATCH -J steps -N 2 -n 2 -t 5 --mem-per-cpu 50 -p main -A physics -o steps.out
srun -o %x-%j-%t.out sh -c 'echo $SLURM_PROCID $SLURM_NTASKS $SLURM_JOB_ID'
cat steps-$SLURM_JOB_ID-[01].out | sed "s/$SLURM_JOB_ID/own/"
srun hostname | sort -u | wc -l
"""
# This prints each call's output and status. The ids are then replaced by letters.
CALLS = r"""
t() { "$@" 2>/dev/null; echo "[$?]"; }
common="--parsable -t 5 --mem 50 -p main -A physics"
F=$(sbatch $common -J fails --wait --wrap 'exit 3'); echo $?
K=$(sbatch $common -J killed --wait --wrap 'kill -9 $$'); echo $?
A=$(sbatch --parsable --wait ../job.sh 'a b'); cat arr-01.out arr-03.out
sbatch --wait ../steps.sh >/dev/null; cat steps.out
R=$(sbatch $common -J averylongname --wrap 'sleep 200')
P=$(sbatch $common -J pending -d afterok:$R -a 1-3,7%2 --wrap true)
until [[ $(squeue -h -j $R -o %t) == R && $(squeue -h -j $P -o %r) == Dependency ]]; do sleep 0.3; done
until [[ $(sacct -nXP -j $A,$R -o state | xargs) == 'COMPLETED COMPLETED RUNNING' ]]; do sleep 0.3; done
t squeue -j $R,$P -o '%i|%.9P|%8j|%.2t|%T|%l|%D|%C|%m|%r|%a|%u|%K'
t squeue -h -r --name pending -o '%i %R'
t squeue -j $F,$K -t all -S j -O name:8,state:.12,exit_code:'|',reason:30
t squeue -j $F
t squeue -j 999999999
t squeue -t nonsense
t squeue --nonsense
t sacct -j $F,$K,$A -P -o jobid,jobname,state,exitcode,timelimit,reqmem,nnodes,user,partition
t sacct -j $F,$R -X -o jobname,state%-12,exitcode,account,timelimitraw
t sacct -n -p -j ${A}_3.batch -o jobid,state
t sacct -o nonsense
scontrol -o show job $F | grep -oE '\b(JobName|JobState|Reason|ExitCode|TimeLimit|NumCPUs|StdIn|MinMemoryNode)=\S+'
t scontrol show job 999999999
t scontrol show hostnames 'a[08-10],b'
t scancel ${P}_2
t squeue -h -j $P -o %i
t scancel $P $R
until [[ $(sacct -nXP -j $R -o state) == CANCELLED* ]]; do sleep 0.3; done
t sacct -nXP -j $R -o state,exitcode
t scancel
for options in --nonsense '-t x' '-c 0' '-d afterok:99999' '-c 999'; do t sbatch $options --wrap true; done
t sbatch absent.sh
echo true | t sbatch
echo "ids $F $K $A $R $P"
"""


def transcript(lab, folder):
    text, _, ids = sh(lab, f"mkdir {folder}; cd {folder}\n{CALLS}").stdout.rpartition("ids ")
    for letter, number in zip("FKARP", ids.split(), strict=True):
        text = re.sub(rf"(?m)^{number}(?=[_|.])", letter, text)
    return text.splitlines()


def batch_jobs(centre):
    """A job that has given a node back has two records in the accounting, under one id."""
    return set(centre.ask("sacct", "-nXP", "--format=JobID").split())


@pytest.mark.timeout(600)  # It makes every call twice, and waits for Slurm and its accounting each time.
def test_the_shims_answer_as_slurm_does_and_blocks_reach_the_real_commands(centre):
    lab = centre.lab
    lab.write("job.sh", JOB)
    lab.write("steps.sh", STEPS)
    real = transcript(lab, "real")
    before = batch_jobs(centre)
    # A login shell may well put the shims back on a block's PATH.
    centre.init("main", setup=[f"PATH={lab.dir.parent}/shims:{lab.env['PATH']}"], poll_interval="1s")
    with_shims(lab).run("down")
    assert transcript(lab, "shims") == real
    assert len(batch_jobs(centre) - before) == len(lab.reader.blocks()) > 0
