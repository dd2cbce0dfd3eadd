"""Lets a test choose when the servers' batch job hands over, however long the servers take to start."""

import shlex


def hand_over_at(lab, gate):
    """Returns settings for the servers' site. Its first job is half over as it starts, and the next awaits the gate."""
    is_first = f"mkdir {shlex.quote(str(lab.dir / 'first-job'))} 2>/dev/null"
    setup = [
        f"PATH={shlex.quote(lab.env['PATH'])}",  # The login files have reset it.
        f"if {is_first}; then pq_started=$((pq_started - 900)); else {lab.until(gate)}; fi",
    ]
    return {"max_block_time": "30m", "max_node_hours": 0, "setup": setup}
