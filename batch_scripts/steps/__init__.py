"""The `srun` that a job finds first on its PATH, and the commands by which it asks Slurm about itself.

The job has an id of its own, which the real commands would not know, and only a share of its block. So `program.py`
sends each call to the job's agent, which decides with the other modules here, and sends back what to do.
"""
