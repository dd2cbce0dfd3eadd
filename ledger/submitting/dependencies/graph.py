"""The part of the dependency graph that a change reaches."""

import graphlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from ....model.states import JobState
from ...reader import PAGE
from ...store.connection import Store

_FEW = 16  # With so few parents in a call, a long chain would cost a call for each job.


class Graph:
    def __init__(self) -> None:
        self._children: dict[str, list[str]] = defaultdict(list)
        self._states: dict[str, str] = {}
        self._read: set[str] = set()
        self.outgrown: dict[str, None] = {}  # These had started when a batch or a glob before them got more jobs.

    def link(self, parent: str, child: str) -> None:
        self._children[parent].append(child)

    def read(self, store: Store, roots: Iterable[str], skip: Collection[str], meanwhile: Callable[[], None]) -> None:
        """Adds all the stored links below the roots, apart from those that lead to a job in `skip`."""
        seen = self._read
        wanted = [(root, 0) for root in dict.fromkeys(roots) if root not in seen]
        seen.update(root for root, _ in wanted)
        while wanted:
            request = {"parents": wanted[-PAGE:], "follows": len(wanted) <= _FEW}
            children, left = store.script("client/children", request)
            wanted[-PAGE:], is_new = left, False
            for parent, child, state, is_outgrown, *is_followed in children:
                if is_followed and not is_new:  # Its parent is skipped, or is read by another request.
                    continue
                if is_followed:
                    wanted.pop()
                is_new = child not in skip and child not in seen
                if child not in skip:
                    self.link(parent, child)
                    self._states[child] = state
                    if is_outgrown and state != JobState.CANCELLED:
                        self.outgrown[child] = None
                    if child not in seen:
                        seen.add(child)
                        wanted.append((child, 0))
            meanwhile()

    def below(self, roots: Iterable[str]) -> dict[str, None]:
        """Returns all that runs after the roots, nearest first."""
        found, line = dict[str, None](), list(roots)
        for parent in line:
            for child in self._children.get(parent, ()):
                if child not in found:
                    found[child] = None
                    line.append(child)
        return found

    def stored_jobs_below(self, roots: Iterable[str], states: Collection[JobState]) -> list[str]:
        return [job for job in self.below(roots) if not job.startswith("@") and self._states.get(job) in states]

    def above(self, jobs: Iterable[str]) -> list[str]:
        """Returns all the jobs that these run after, nearest first."""
        reverse = Graph()
        for parent, children in self._children.items():
            for child in children:
                reverse.link(child, parent)
        return [one for one in reverse.below(jobs) if not one.startswith("@")]

    def cycle(self) -> list[str]:
        try:
            graphlib.TopologicalSorter(self._children).prepare()
        except graphlib.CycleError as error:
            return [job for job in error.args[1] if not job.startswith("@")]
        return []


def batches_before(store: Store, *batches: str) -> list[str]:
    """Returns the other batches that some jobs of these may run after, directly or not."""
    return [name for name in _batch_graph(store).above(batches) if name not in batches]


def batches_after(store: Store, batch: str) -> list[str]:
    """Returns the other batches that may have jobs which run after this one's, directly or not."""
    return [name for name in _batch_graph(store).below([batch]) if name != batch]


def _batch_graph(store: Store) -> Graph:
    graph, names = Graph(), store.get("zrange", "batches", 0, -1)
    for name, entries in zip(names, store.get_each("smembers", [f"dependents:{one}" for one in names]), strict=True):
        for entry in entries:
            graph.link(name, entry.partition(" ")[0])
    return graph
