"""The `srun` that a batch script's job finds first on its PATH."""
