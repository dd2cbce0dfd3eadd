"""The forms in which users give jobs: files of lines, and sweeps."""
