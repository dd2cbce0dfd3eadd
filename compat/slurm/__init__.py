"""Programs that stand in for Slurm's commands, so that any tool that speaks Slurm submits pilotq jobs."""
