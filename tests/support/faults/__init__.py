"""Runs a workload on real processes while breaking them, and judges the outcome. `trial.run_trial` is the way in."""
