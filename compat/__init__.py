"""pilotq in other tools' words: Slurm's commands, GNU parallel, and the `sites.xml` of Coasters."""
