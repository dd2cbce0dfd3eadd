"""Batch systems, node launchers, and the runners that execute their commands."""
