"""Which shapes share a work queue."""

import math
from random import Random

import pytest

from pilotq.config.site import Site, Traits
from pilotq.model.resources import Resources
from pilotq.model.shape import Shape, parse_shape
from pilotq.scheduler.dispatch.work_queues import (
    MOST_QUEUES,
    Offer,
    distinct_offers,
    shared_queues,
    smaller_shape,
    within_limit,
)
from support.basics import examples

GIB = 1 << 30
SITE = Site("s", cores_per_node=64)


@pytest.mark.parametrize("seed", range(examples(30)))
def test_queues_are_few_and_a_job_that_an_agent_fits_is_in_a_queue_that_an_agent_fits(seed):
    rng = Random(seed)
    offers = [
        Offer(Resources(64, rng.choice((4, 16)) * GIB), 10 ** rng.uniform(1, 5)) for _ in range(rng.randint(1, 50))
    ]
    left = {
        str(
            Shape.of(
                cores=rng.choice((1, rng.randint(1, 80))), memory=rng.randint(1, 20 * GIB), time=rng.randint(1, 80000)
            )
        )
        for _ in range(120)
    }
    runnable = {key for key in left if any(offer.fits(parse_shape(key), SITE) for offer in offers)}
    listed = set()
    while runnable & left:
        distinct = distinct_offers(offers)
        queues = within_limit(SITE, shared_queues(SITE, sorted(left), distinct, listed), distinct, listed)
        listed = set(queues.values())
        assert len(listed) <= MOST_QUEUES
        for key, queue in queues.items():
            job, carrier = parse_shape(key), parse_shape(queue)
            assert job.resources.fits_in(carrier.resources) and job.time <= carrier.time and job.cores == carrier.cores
        taken = {key for key, queue in queues.items() if any(one.fits(parse_shape(queue), SITE) for one in offers)}
        assert taken and taken == runnable & queues.keys()
        left -= taken


def test_a_queue_is_kept_when_its_largest_jobs_have_gone():
    shapes, offers = [f"cores=1 time={time}" for time in (10, 20, 30)], [Offer(Resources(8, GIB), math.inf)]
    (queue,) = set(shared_queues(SITE, shapes, offers, ()).values())
    assert shared_queues(SITE, shapes[:1], offers, [queue]) == {shapes[0]: queue}


def test_only_a_shape_that_rounding_may_have_made_too_large_is_made_smaller():
    manual, offers = Site("s", traits=Traits(submits_blocks=False)), [Offer(Resources(8, 3 * GIB), 3005)]
    assert smaller_shape(manual, Shape.of(memory=4 * GIB, time=4096), offers) == Shape.of(memory=3 * GIB, time=3000)
    for shape in (
        Shape.of(memory=2 * GIB),
        Shape.of(memory=8 * GIB),
        Shape.of(time=8192),
        Shape.of(cores=9, time=4096),
    ):
        assert smaller_shape(manual, shape, offers) is None
