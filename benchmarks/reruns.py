"""What it costs to find the stale jobs of a large batch."""

import statistics

from .pool import pool

_JOBS = 100_000


def stale_check(rounds):
    """Seconds to submit a finished batch of 100,000 jobs again. Each has read a script and a file of its own."""
    with pool(8) as running:
        (running.dir / "in").mkdir()
        (running.dir / "script").write_text("exit 0\n")
        for number in range(1, _JOBS + 1):
            (running.dir / "in" / str(number)).write_text(f"{number}\n")
        line = f"--batch b --array 1-{_JOBS} -- sh script in/{{index}}"
        before = running.redis_bytes()
        running.time(f"run {line}")
        figures = {"bytes_per_job": (running.redis_bytes() - before) / _JOBS}
        for name, command in {"submit": f"submit {line}", "update": f"submit --update {line}", "why": "why b"}.items():
            figures[name] = statistics.median(running.time(command) for _ in range(rounds))
        return figures
