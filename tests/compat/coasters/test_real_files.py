"""Site catalogues from Swift/K's repository, and those of the incidents that Coasters' users reported."""

import re
from dataclasses import replace

import pytest

from pilotq.config.errors import BadInput
from pilotq.config.jobs.fit import misfit
from pilotq.model.shape import Shape
from pilotq.scheduler.planning.model import BlockView, Demand
from pilotq.scheduler.planning.planner import plan_blocks
from support.basics import outside_data

TOKEN = re.compile(r"\b_[A-Z_]+_\b")


def catalogues():
    """Each well-formed file, with its text less the comments."""
    paths = sorted(outside_data("sites-xml").glob("*.xml"))
    assert paths
    return [
        (path, re.sub(r"<!--.*?-->", "", path.read_text(), flags=re.DOTALL))
        for path in paths
        if not path.name.startswith("malformed")
    ]


def filled_in(text):
    return TOKEN.sub("7", text)


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv("USER", "me")
    monkeypatch.delenv("rundir", raising=False)


def test_templates_are_refused_with_every_token_named(load):
    for path, text in catalogues():
        if tokens := set(TOKEN.findall(text)):
            with pytest.raises(BadInput) as refusal:
                load(path)
            assert set(TOKEN.findall(str(refusal.value))) == tokens


def test_a_malformed_file_is_refused_at_its_line(load):
    with pytest.raises(BadInput, match=r"prefix\.xml:\d+: not well-formed XML \(unbound prefix\)"):
        load(outside_data("sites-xml/malformed-unbound-prefix.xml"))


def test_every_pool_becomes_a_site_that_can_run_a_job(load, load_text):
    for path, text in catalogues():
        sites, _ = load_text(filled_in(text)) if TOKEN.search(text) else load(path)
        assert list(sites) == re.findall(r'handle="([^"]+)"', text), path.name
        assert [misfit(Shape(), site) for site in sites.values()] == [None] * len(sites), path.name


def test_no_key_is_ignored_silently(load_text):
    """Another value for a key changes the settings, unless a notice names the key."""
    for path, text in catalogues():
        for pool in re.findall(r"<pool.*?</pool>", filled_in(text), re.DOTALL)[:2]:
            sites, notices = load_text(pool)
            for profile in re.finditer(r'key="([^"]+)"[^>]*>([^<]+)<', pool):
                if profile[1].lower() in "\n".join(notices).lower():
                    continue
                other = {"true": "false", "2": "3"}.get(profile[2], "2")
                changed, _ = load_text(pool[: profile.start(2)] + other + pool[profile.end(2) :])
                assert changed != sites, f"{path.name}: {profile[1]}"


def blocks_asked_for(site, jobs):
    """Plans for five-minute jobs until nothing more is submitted, while no block starts."""
    blocks = []
    for _ in range(50):
        plan = plan_blocks(site, [Demand(Shape(time=300), jobs)], blocks, 0.0)
        assert not plan.cancel
        if not plan.submit:
            return [block.nodes for block in blocks]
        for new in plan.submit:
            blocks.append(BlockView(str(len(blocks)), new.nodes, new.walltime, "queued", 0.0))
    pytest.fail("the planner never stops submitting")


@pytest.mark.parametrize(
    ("incident", "jobs", "nodes"),
    [("idle-workers", 200, 199), ("three-active", 20, 3), ("big-blocks", 5329, 199), ("ended-prematurely", 256, 64)],
)
def test_incidents_ask_for_the_nodes_that_their_jobs_can_use(load, incident, jobs, nodes):
    (site,) = load(outside_data(f"incidents/{incident}.xml"))[0].values()
    sizes = blocks_asked_for(site, jobs)
    assert sum(sizes) == nodes
    assert sum(blocks_asked_for(replace(site, max_nodes=6400), jobs)) == nodes, "not only because of the cap"
    if incident == "ended-prematurely":
        assert sizes == [64]
