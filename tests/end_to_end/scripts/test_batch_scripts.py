"""Batch scripts and sweeps run as their authors meant, on a local site."""

import json
import os
import textwrap

import pytest

from support.basics import wait_for

ARRAY = """#!/bin/bash
#SBATCH -J sweep --array=1-4%1 -c 2 --mem=200 -t 5
#SBATCH -o logs/%x-%3a.out --mail-type=END
mkdir lock || exit 9
echo $SLURM_ARRAY_TASK_ID $PILOTQ_INDEX $SLURM_ARRAY_TASK_COUNT $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE "$1"
echo $SLURM_JOB_ID >> ids
echo late >&2
sleep 0.1; rmdir lock
"""


def test_an_array_script_is_one_script_for_each_index(lab):
    lab.write("array.sh", "\ufeff" + ARRAY.replace("\n", "\r\n"))
    done = lab.run("run --batch b array.sh 'an argument'")
    assert "array.sh, line 3: --mail-type does not apply" in done.stderr
    for index in range(1, 5):
        assert lab.lines(f"logs/sweep-00{index}.out") == [f"{index} {index} 4 2 200 an argument", "late"]
    assert len(set(lab.lines("ids"))) == 4
    assert lab.json("submit --batch b array.sh 'an argument'") == {"batch": "b", "new": 0, "known": 4}


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        (
            "#PBS -J 2-4:2 -l select=1:ncpus=2\n"
            "cd $PBS_O_WORKDIR; echo $PBS_ARRAY_INDEX $NCPUS $(wc -l <$PBS_NODEFILE) $PWD",
            1,
        ),
        ("#$ -t 2-4:2 -pe smp 2 -cwd\necho $SGE_TASK_ID $NSLOTS $SGE_TASK_STEPSIZE $PWD", 2),
        ("#BSUB -J 'x[2-4:2]' -n 2\necho $LSB_JOBINDEX $LSB_DJOB_NUMPROC $LSB_JOBINDEX_END $PWD", 4),
    ],
    ids=["pbs", "sge", "lsf"],
)
def test_other_batch_systems_scripts_get_their_variables(lab, text, printed):
    assert lab.run("run -k -", input=text).stdout.splitlines() == [f"{index} 2 {printed} {lab.dir}" for index in (2, 4)]


def test_a_script_is_kept_as_submitted_and_waits_for_another_by_name(lab):
    lab.write("first.sh", f"#!/bin/sh\n#SBATCH -J first\n{lab.until()}\necho one > made")
    lab.write("second.py", "#!/usr/bin/env python3\n#SBATCH -d afterok:first -o %N.out\nprint(open('made').read())")
    lab.run("submit first.sh")
    lab.run("submit --batch second second.py")
    lab.write("second.py", "changed")
    assert lab.jobs("second")["second.py"]["state"] == "waiting"
    lab.open()
    lab.run("wait second")
    assert lab.lines(f"{os.uname().nodename}.out") == ["one", ""]


def test_a_scripts_srun_starts_its_tasks_off_slurm(lab):
    lab.write(
        "s.sh",
        "#!/bin/bash\n#SBATCH -n 2\nsrun -o t%t printenv SLURM_PROCID\n"
        "srun -n1 -l echo x\nsrun sh -c 'exit $((SLURM_PROCID * 7))'",
    )
    done = lab.run("run s.sh", status=1)
    assert (lab.lines("t0"), lab.lines("t1"), done.stdout) == (["0"], ["1"], "0: x\n")
    assert "exited with code 7" in done.stderr


def test_a_command_in_an_array_gets_its_index_and_other_jobs_get_none(lab):
    lab.write("a.sh", "echo $PILOTQ_INDEX/$SLURM_ARRAY_TASK_ID/$PBS_ARRAYID/$SGE_TASK_ID/$LSB_JOBINDEX")
    assert lab.run("run -k --array 08-09 -- bash a.sh").stdout == "08/8/8/8/8\n09/9/9/9/9\n"
    done = lab.run("run -- bash a.sh", env=lab.env | {"PILOTQ_INDEX": "5"})
    assert done.stdout == "////\n" and "add --array" in done.stderr


def test_lines_and_params_keep_their_order_and_appear_in_results(lab):
    script = f"[ {{index}} = 4 ] && touch open; {lab.until()}; printf '%s\\n%s' {{line}} {{n}}"
    done = lab.run("run --batch b -k --tag --lines - --param n=1-2 -- sh -c", script, input="a b\n$(c)\n")
    assert done.stdout == "1\ta b\n1\t1\n2\ta b\n2\t2\n3\t$(c)\n3\t1\n4\t$(c)\n4\t2\n"
    assert lab.rows("jobs b")[2]["params"] == {"line": "$(c)", "n": "1"}


def test_a_dry_run_prints_the_jobs_and_stores_nothing(lab):
    done = lab.run("run --dry-run --array 1-2 --time 5m --time 6m -- echo 'a {index}'")
    assert done.stdout == "1\techo 'a 1'  # time=6m\n2\techo 'a 2'  # time=6m\n"
    assert "--time is given 2 times" in done.stderr and not lab.processes()
    shown = json.loads(lab.run("submit --dry-run --json --batch b -- true").stdout)
    assert shown["jobs"] == [{"command": ["true"], "name": "1"}] and not lab.reader.batches()
    assert "only once" in lab.run("run --array 1-2 --array 1-3 -- true", status=2).stderr
    assert "no site can run" in lab.run("run --dry-run --cores 99 -- true", status=2).stderr
    assert "don't read pilotq's stdin" in lab.run("run --dry-run -- wc -l", input="a\n").stderr


def test_every_script_has_an_id_of_its_own_which_it_keeps(lab):
    for name in "ab":
        lab.write(f"{name}.sh", f"#!/bin/sh\n#SBATCH -o out-%j.log\necho {name}\n")
    for line in ("run --batch night a.sh", "run --batch night b.sh", "run --batch night a.sh", "forget night/a.sh"):
        lab.run(line)
    assert sorted(path.read_text() for path in lab.dir.glob("out-*")) == ["a\n", "b\n"]
    lab.run("run --batch night a.sh")
    assert sorted(path.read_text() for path in lab.dir.glob("out-*")) == ["a\n", "a\n", "b\n"]


@pytest.mark.parametrize("first_line", ["#!/bin/bash -l", "#!/bin/bash"])
def test_steps_wait_for_their_share_whatever_becomes_of_path(lab, first_line):
    lab.local(cores=2, gpus_per_node=2)
    step = "mkdir gpu$CUDA_VISIBLE_DEVICES && sleep 0.3 && rmdir gpu$CUDA_VISIBLE_DEVICES && echo $CUDA_VISIBLE_DEVICES"
    farm = f"for i in 1 2 3 4 5; do srun -n1 --exact --gres=gpu:1 sh -c '{step}' & done; wait"
    lab.write("farm.sh", f"{first_line}\n#SBATCH -n2 --gres=gpu:2\nPATH=/usr/bin:/bin\n{farm}\n")
    printed = lab.run("run farm.sh").stdout.split()
    assert len(printed) == 5 and set(printed) == {"0", "1"}


@pytest.mark.parametrize("signal", ["KILL", "TERM"])
def test_tasks_end_with_their_srun_even_while_it_is_starting_them(lab, signal):
    script = f"""
        #SBATCH -n 2
        srun -O -n 40 sh -c 'echo $$ >> pids; [ $SLURM_PROCID = 0 ] && kill -{signal} $PPID; exec sleep 300'
        touch ended
        {lab.until("seen")}
    """
    lab.run("submit --batch b -", input=textwrap.dedent(script))
    wait_for(lambda: lab.lines("pids") and (lab.dir / "ended").exists(), "srun to end")
    wait_for(lambda: not lab.processes("sleep 300"), "its tasks to end while the job goes on")
    lab.open("seen")
    lab.run("wait b")


def test_a_steps_tasks_write_whole_lines(lab):
    lab.write("own-tool", "#!/bin/sh\nprintf 'task '; sleep 0.2; echo $SLURM_PROCID").chmod(0o755)
    script = """
        #SBATCH -n 2
        srun seq 100000 | (sleep 2; sort -n) | uniq -c | awk '$1 == 2' | wc -l
        srun own-tool <&- | sort
    """
    assert lab.run("run -", input=textwrap.dedent(script)).stdout == "100000\ntask 0\ntask 1\n"
    parts = "#SBATCH -n 2\nsrun -n1 echo a : -n1 echo b; true"
    assert "heterogeneous step" in lab.run("run -", input=parts, status=1).stderr
