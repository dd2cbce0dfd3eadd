"""Lets the user look inside running jobs: commands beside a job, and what it uses at this moment."""
