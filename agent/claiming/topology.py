"""Reads from the kernel where this node's CPUs and GPUs are."""

import re
from collections.abc import Iterable
from pathlib import Path

from ...model import gpus
from .pinning import Cpu

_SYS = Path("/sys")
# These are the makers' PCI ids. Intel comes last, because many of its processors have a GPU beside the real ones.
_GPU_MAKERS = {"0x10de": gpus.NVIDIA, "0x1002": gpus.AMD, "0x8086": gpus.INTEL}
_GPU_CLASSES = ("0x03", "0x12")  # These are display controllers and accelerators.


def read_cpus(mask: Iterable[int], root: Path = _SYS) -> list[Cpu]:
    cpus = []
    for number in mask:
        folder = root / f"devices/system/cpu/cpu{number}"
        numa_node = next((int(link.name[4:]) for link in folder.glob("node[0-9]*")), 0)
        first_thread = re.match(r"\d+", _read(folder / "topology/thread_siblings_list"))
        cpus.append(Cpu(numa_node, int(first_thread[0]) if first_thread else number, number))
    return cpus


def read_gpu_nodes(root: Path = _SYS) -> dict[str, int]:
    """Returns each GPU's NUMA node, by the GPU's index. GPUs are taken to be numbered in the order of the PCI bus."""
    devices = next(iter(_gpus_by_maker(root).values()), [])
    return {str(index): int(_read(device / "numa_node") or -1) for index, device in enumerate(devices)}


def gpu_maker(root: Path = _SYS) -> str | None:
    """Returns the variable of the maker whose GPUs this node has."""
    return next(iter(_gpus_by_maker(root)), None)


def _gpus_by_maker(root: Path) -> dict[str, list[Path]]:
    devices = [one for one in sorted(root.glob("bus/pci/devices/*")) if _read(one / "class").startswith(_GPU_CLASSES)]
    found = {name: [one for one in devices if _read(one / "vendor") == maker] for maker, name in _GPU_MAKERS.items()}
    return {name: own for name, own in found.items() if own}


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
