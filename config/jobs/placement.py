"""Works out a job's shape from its fields, and refuses a job that no site can run."""

import functools
from collections.abc import Collection

from ...model.resources import Resources
from ...model.shape import Shape
from ..errors import BadInput, unknown
from ..site import Site
from .fields import Spec
from .fit import memory_class, refusals, time_class

_MOST_EXACT_SHAPES = 32
_ONE_CORE = Resources(cores=1)


class ShapeClassifier:
    def __init__(self, sites: Collection[Site]) -> None:
        self._sites = sites
        self._exact: set[Shape] = set()
        self._shape_of = functools.lru_cache(maxsize=4096)(self._classify)

    def shape_key(self, spec: Spec, *, alone: bool = False) -> str:
        get = spec.get
        resources = Resources.read(spec) if any(map(spec.__contains__, Resources._fields)) else _ONE_CORE
        size = (resources if resources.cores else resources._replace(cores=1), get("nodes", 1), get("time", 0))
        sites = tuple(sorted(set(spec["sites"]))) if "sites" in spec else ()
        staged = "inputs" in spec or "outputs" in spec
        return self._shape_of(Shape(*size, get("priority", 0), sites, "checkpoint" in spec, staged, alone))

    def _classify(self, shape: Shape) -> str:
        known = [site.name for site in self._sites]
        for name in set(shape.sites).difference(known):
            raise unknown("site", name, known)
        refused = refusals(shape, self._sites)
        usable = [site for site in self._sites if refused.get(site.name, "") is None]
        if not usable:
            raise BadInput(
                "no site can run this job. " + " ".join(f"At {name} {why}." for name, why in refused.items())
            )
        memory = shape.resources.memory
        memory = memory and memory_class(memory, (site.node.memory for site in usable))
        rounded = shape._replace(
            resources=shape.resources._replace(memory=memory),
            time=shape.time and time_class(shape.time, (site.longest_job for site in usable)),
        )
        # If a node's memory or a block's length is unknown, a rounded-up value might exceed it.
        if len(self._exact) < _MOST_EXACT_SHAPES:
            exact = rounded._replace(
                resources=rounded.resources if all(site.memory_per_node for site in usable) else shape.resources,
                time=rounded.time if all(site.traits.submits_blocks for site in usable) else shape.time,
            )
            if exact != rounded:
                self._exact.add(exact)
            return str(exact)
        return str(rounded)
