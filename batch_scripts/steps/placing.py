"""Gives a step its share of the job's nodes, cores, GPUs and memory, as Slurm does. Nothing here does any I/O."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...config.errors import BadInput
from ..directives.request import Per
from .job import Node
from .step import Need


class TooLarge(BadInput):
    """The step would not fit even if the job ran no other."""


class Part(NamedTuple):
    """A step's share of one node. Cores and GPUs are given by their positions among the job's."""

    node: Node
    tasks: int
    cores: tuple[int, ...]
    gpus: tuple[int, ...]
    memory: int


def _free(node: Node, taken: Sequence[Part]) -> Part:
    """Returns what is left of the node. Its `tasks` are those that run there."""
    cores = {core for part in taken for core in part.cores}
    gpus = {gpu for part in taken for gpu in part.gpus}
    return Part(
        node,
        sum(part.tasks for part in taken),
        tuple(core for core in range(node.cores) if core not in cores),
        tuple(gpu for gpu in range(node.gpus) if gpu not in gpus),
        node.memory - sum(part.memory for part in taken),
    )


def place(need: Need, nodes: Sequence[Node], taken: Iterable[Part]) -> list[Part] | None:
    """Returns None if the step must wait for others to end. `taken` has what `held` gives for the running steps."""
    by_node: dict[Node, list[Part]] = {node: [] for node in nodes if node.name not in need.excluded}
    for part in held(need, taken):
        by_node.get(part.node, []).append(part)
    if parts := _fit(need, [_free(node, parts) for node, parts in by_node.items()]):
        return parts
    if not _fit(need, [_free(node, ()) for node in by_node]):
        raise TooLarge(_shortage(need, list(by_node)))
    return None


def held(need: Need, parts: Iterable[Part]) -> Iterable[Part]:
    """A step that overlaps takes nothing from others, nor they from it. It only keeps its nodes from being idle."""
    return (Part(part.node, part.tasks, (), (), 0) for part in parts) if need.overlaps else parts


def _fit(need: Need, free: Sequence[Part]) -> list[Part] | None:
    for count in reversed(need.nodes):
        room = {one: most for one in free if (most := _most_tasks(need, one, count))}
        # Idle nodes come first. Failing those, the ones with the most room.
        for order in ({one: bool(one.tasks) for one in room}, {one: -most for one, most in room.items()}):
            keys = {one: (one.node.name not in need.required, rank) for one, rank in order.items()}
            chosen = sorted(room, key=keys.__getitem__)[:count]
            names = {one.node.name for one in chosen}
            has_room = sum(room[one] for one in chosen) >= need.tasks
            if len(chosen) == count and names.issuperset(need.required) and has_room:
                in_order = [one for one in free if one.node.name in names]
                if parts := _divide(need, in_order, [room[one] for one in in_order]):
                    return parts
    return None


def _divide(need: Need, free: Sequence[Part], room: Sequence[int]) -> list[Part] | None:
    counts = _evenly(need.tasks, room)
    shared = need.gpus.size if need.gpus and need.gpus.per is Per.JOB else 0
    gpus = _evenly(shared, [len(one.gpus) for one in free])
    parts = [_take(need, *row) for row in zip(free, counts, gpus, strict=True)]
    return [part for part in parts if part] if all(parts) and sum(gpus) == shared else None


def _evenly(total: int, room: Sequence[int]) -> list[int]:
    """Deals the total out in turns, as far as there is room."""
    counts = [0] * len(room)
    while total and (open_places := [place for place, most in enumerate(room) if counts[place] < most]):
        turns = min(max(total // len(open_places), 1), *(room[place] - counts[place] for place in open_places))
        for place in open_places[:total]:
            counts[place] += turns
            total -= turns
    return counts


def _most_tasks(need: Need, free: Part, nodes: int) -> int:
    shared = need.gpus.size // nodes if need.gpus and need.gpus.per is Per.JOB else 0
    most = need.tasks if need.overcommits else min(need.tasks, len(free.cores))
    counts = range(min(most, need.most_on_node or most), 0, -1)
    return next((tasks for tasks in counts if _take(need, free, tasks, shared)), 0)


def _take(need: Need, free: Part, tasks: int, of_shared_gpus: int) -> Part | None:
    node = free.node
    gpus = node.gpus
    if need.gpus:
        gpus = {Per.NODE: need.gpus.size, Per.TASK: need.gpus.size * tasks, Per.JOB: of_shared_gpus}[need.gpus.per]
    cores = tasks * need.cores_per_task if need.cores_per_task else node.cores
    if need.cores_per_gpu and gpus:
        cores = max(need.cores_per_gpu * gpus, tasks)
    if need.overcommits:
        cores = min(cores, node.cores)
    memory = node.memory
    if need.memory and node.memory:
        memory = need.memory.size * {Per.NODE: 1, Per.CORE: cores, Per.GPU: gpus}[need.memory.per]
        # A job of whole nodes has more cores than it asked memory for.
        memory = min(memory, node.memory) if need.memory.per is not Per.NODE and cores == node.cores else memory
    if cores > len(free.cores) or gpus > len(free.gpus) or memory > free.memory:
        return None
    return Part(node, tasks, free.cores[:cores], free.gpus[:gpus], memory)


def _shortage(need: Need, nodes: Sequence[Node]) -> str:
    """Returns Slurm's words for it."""
    free = [_free(node, ()) for node in nodes]
    if not {node.name for node in nodes}.issuperset(need.required) or need.nodes.start > len(nodes):
        return "Requested node configuration is not available"
    if _fit(need._replace(memory=None), free):
        return "Memory required by task is not available"
    if _fit(need._replace(memory=None, gpus=None, cores_per_gpu=None), free):
        return "Invalid generic resource (gres) specification"
    return "More processors requested than permitted"


def gpus_of_task(binding: str, need: Need, part: Part, task: int) -> tuple[int, ...]:
    """`binding` is the value of --gpu-bind, and `task` counts the tasks of this node."""
    gpus = part.gpus
    kind, _, value = binding.removeprefix("verbose").removeprefix(",").partition(":")
    if not kind and need.gpus and need.gpus.per is Per.TASK:
        kind, value = "per_task", str(need.gpus.size)
    elif not kind and need.tasks_per_gpu:
        kind, value = "single", str(need.tasks_per_gpu)
    is_alone = part.tasks == 1 and kind in ("single", "map_gpu", "mask_gpu")  # Slurm then drops the binding.
    try:
        match kind if gpus and not is_alone else "":
            case "per_task":
                return tuple(gpus[(task * int(value) + step) % len(gpus)] for step in range(min(int(value), len(gpus))))
            case "single":
                return (gpus[task // int(value) % len(gpus)],)
            case "map_gpu":
                return (gpus[int(_listed(value, task), 0)],)
            case "mask_gpu":
                return tuple(gpu for bit, gpu in enumerate(gpus) if int(_listed(value, task), 16) >> bit & 1)
            case "" | "none" | "closest":
                return gpus
    except (ValueError, IndexError, ZeroDivisionError):
        pass
    raise BadInput(f"Invalid --gpu-bind argument: {binding[:60]}")


def _listed(text: str, task: int) -> str:
    """Picks a task's entry from a list such as `0*2,1`, which starts again when it runs out."""
    entries = (entry.partition("*") for entry in text.split(","))
    values = [value for value, _, times in entries for _ in range(min(int(times or 1), 4096))]
    return values[task % len(values)]


def cores_of_task(binding: str, need: Need, part: Part, task: int) -> tuple[int, ...]:
    """Unless it is told to, Slurm binds each task by itself only if the tasks use up the step's cores."""
    each, words = need.cores_per_task or 1, set(binding.split(",")) - {"", "q", "quiet", "v", "verbose"}
    is_bound = not words & {"no", "none"} and (words & {"cores", "threads"} or each * part.tasks == len(part.cores))
    first = task * each % len(part.cores)
    return part.cores[first : first + each] if is_bound else part.cores


def threads_of_task(need: Need, part: Part) -> int:
    return need.cores_per_task or max(len(part.cores) // part.tasks, 1)
