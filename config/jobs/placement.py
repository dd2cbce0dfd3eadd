"""Works out a job's shape from its fields, and refuses a job that no site can run."""

import functools
from collections.abc import Collection, Mapping

from ...model.resources import Amounts, Resources, amounts
from ...model.shape import Shape, short_name
from ..errors import BadInput, unknown
from ..site import Site
from .fields import Spec
from .fit import eligible, memory_class, refusals, time_class

_MOST_FINE_SHAPES = 32
_OF_SHAPE = ("cores", "memory", "gpus", "nodes", "time", "priority", "sites", "uses", "checkpoint", "avoid")


class ShapeClassifier:
    """Rounds memory and time up, so that jobs share shapes. Past the first few shapes, it rounds to powers of two."""

    def __init__(self, sites: Collection[Site]) -> None:
        self._sites = sites
        self._fine: set[Shape] = set()
        self._last: tuple[tuple[object, ...], str] = (), ""
        self._pools = {name for site in sites for name in site.pools}
        self._usable = functools.lru_cache(maxsize=4096)(self._usable_sites)
        self._shape_of = functools.lru_cache(maxsize=4096)(self._classify)

    def shape_key(self, spec: Spec, *, alone: bool = False) -> str:
        script = spec.get("script", ())
        alone, once = alone or "whole" in script, "once" in script
        stated = (alone, once, *map(spec.get, _OF_SHAPE), "inputs" in spec or "outputs" in spec)
        before, key = self._last
        if stated != before:  # Most jobs of a submission are like the one before.
            key = self._shape_of(self._shape(spec, alone, once))
            self._last = stated, key
        return key

    def _shape(self, spec: Spec, alone: bool, once: bool) -> Shape:
        get = spec.get
        named, pools = self._split(spec["uses"]) if "uses" in spec else ((), ())
        resources = Resources(get("cores", 1), get("memory", 0), get("gpus", 0), named)
        sites = tuple(sorted(set(spec["sites"]))) if "sites" in spec else ()
        kinds = ("checkpoint" in spec, "inputs" in spec or "outputs" in spec, alone, once)
        shape = Shape(resources, get("nodes", 1), get("time", 0), get("priority", 0), sites, *kinds, pools=pools)
        return shape._replace(avoid=tuple(sorted({*map(short_name, spec["avoid"])}))) if "avoid" in spec else shape

    def _split(self, uses: Mapping[str, float]) -> tuple[Amounts, Amounts]:
        """Returns the amounts that the job needs on each node, and those that it needs from pools."""
        known = self._pools.union(*(site.resources for site in self._sites))
        for name in uses.keys() - known:
            error = unknown("resource", name, known)
            raise BadInput(f"{error} (declare a pool under [resources], or what each node has in a site's `resources`)")
        on_node = {name: amount for name, amount in uses.items() if name not in self._pools}
        return amounts(on_node), amounts({name: uses[name] for name in self._pools & uses.keys()})

    def _classify(self, shape: Shape) -> str:
        # A site that can run the coarsest shape can run this one, and there are few of those to check.
        coarse = _rounded(shape, self._sites, coarse=True)
        usable = self._usable(coarse) or self._usable(shape)
        if not usable:
            reasons = " ".join(f"At {name} {why}." for name, why in refusals(shape, self._sites).items())
            raise BadInput(f"no site can run this job. {reasons}")
        fine = _rounded(shape, usable, coarse=False)
        # If a node's memory or a block's length is unknown, a rounded-up value might exceed it.
        fine = fine._replace(
            resources=fine.resources if all(site.memory_per_node for site in usable) else shape.resources,
            time=fine.time if all(site.traits.submits_blocks for site in usable) else shape.time,
        )
        if len(self._fine) < _MOST_FINE_SHAPES:
            self._fine.add(fine)
        return str(fine if fine in self._fine else coarse)

    def _usable_sites(self, shape: Shape) -> list[Site]:
        known = [site.name for site in self._sites]
        for name in set(shape.sites).difference(known):
            raise unknown("site", name, known)
        names = eligible(shape, self._sites)
        return [site for site in self._sites if site.name in names]


def _rounded(shape: Shape, sites: Collection[Site], *, coarse: bool) -> Shape:
    memory, time = shape.resources.memory, shape.time
    memory = memory and memory_class(memory, [site.node.memory for site in sites], coarse=coarse)
    time = time and time_class(time, [site.longest_job for site in sites], coarse=coarse)
    return shape._replace(resources=shape.resources._replace(memory=memory), time=time)
