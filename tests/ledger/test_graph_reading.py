"""Reading the stored graph finds just what lies below the roots, however it saves calls."""

from random import Random

import pytest

from pilotq.ledger.submitting.dependencies.graph import Graph
from support.ledger.play import Play


@pytest.mark.parametrize("seed", range(5))
def test_chains_that_branch_and_merge(servers, seed):
    play, random = Play(servers, seed), Random(seed)
    parents = {n: {n - 1, *[random.randrange(n)] * (random.random() < 0.1)} if n else set() for n in range(150)}
    play.store_jobs("b", [{"name": str(n), "after": list(map(str, parents[n]))} for n in parents])
    roots, skip = random.sample(range(40), 2), set(random.sample(range(40, 150), 2))
    below = set()
    for job in parents:
        below |= {job} if parents[job] & {*roots, *below} and job not in skip else set()
    graph, calls = Graph(), []
    graph.read(play.store, [f"b/{n}" for n in roots], {f"b/{n}" for n in skip}, lambda: calls.append(None))
    assert set(graph.below(f"b/{n}" for n in roots)) == {f"b/{n}" for n in below}
    assert len(calls) < len(below) / 2
