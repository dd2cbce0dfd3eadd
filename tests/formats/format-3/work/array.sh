#!/bin/sh
#SBATCH --array=1-2 --export=NONE
echo task $SLURM_ARRAY_TASK_ID
