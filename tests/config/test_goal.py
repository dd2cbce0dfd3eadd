"""The settings that steer the planner."""

import pytest

from pilotq.config.errors import BadInput
from pilotq.config.settings import parse_settings


def test_a_goal_for_all_sites_and_a_list_of_queues():
    sites = parse_settings(
        'goal = "cheap"\n[sites.a]\nlrm = "slurm"\nqueue = ["x", " y"]\n[sites.local]\ngoal = "fast"'
    ).sites
    assert [(site.goal, site.queue) for site in sites.values()] == [("cheap", "x,y"), ("fast", None)]
    for text, said in {
        'goal = "fastest"': "^goal: it must be one of balanced",
        "shared_nodes = true": "move it below a line",
        '[sites.local]\nqueue = ["a", ""]': "a list of names",
        '[sites.local]\nshared_nodes = "yes"': "true or false",
    }.items():
        with pytest.raises(BadInput, match=said):
            parse_settings(text)
