#!/bin/sh
#SBATCH --nodes=2 --ntasks-per-node=1 --cpus-per-task=4 --time=10
# Each agent offers what Slurm granted, and hands its jobs back ahead of the time limit.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" pilotq agent --site mine
