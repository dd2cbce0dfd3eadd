"""A finished batch for the dashboards to show."""

import contextlib

import pytest

from .lab import Lab

NAME = '"><img src=x onerror=alert(1)>[/b] $\\x$ ../&'
MARKUP = "</pre><script>alert(2)</script><b id=bold>[red]&amp;[/blue]{{ 7*7 }}"


@pytest.fixture(scope="module")
def campaign(tmp_path_factory, servers):
    """A lab whose batch `night` has finished, with failures, a second try and markup. Tests may add batches."""
    with contextlib.closing(Lab(tmp_path_factory.mktemp("campaign"), servers)) as lab:
        lab.write("markup", MARKUP)
        jobs = [
            *({"name": f"fine-{n}", "command": "sleep 0.1", "cores": 1 + n % 2} for n in range(6)),
            {"name": "second-try", "command": "sleep 0.1; [ $PILOTQ_ATTEMPT = 2 ]", "retries": 1},
            {"name": NAME, "command": "sleep 0.5; echo to stdout; echo first >&2; seq 500 >&2; cat markup >&2; exit 3"},
            {"name": "child", "command": "true", "after": [NAME]},
        ]
        lab.run("run --quiet --batch night", lab.jsonl(jobs), status=1)
        yield lab
