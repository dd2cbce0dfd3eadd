"""Reads from the kernel where this node's CPUs and GPUs are."""

import re
from collections.abc import Iterable
from pathlib import Path

from .pinning import Cpu

_SYS = Path("/sys")
_GPU_MAKERS = ("0x10de", "0x1002")  # These are the PCI ids of NVIDIA and AMD.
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
    gpus = [
        device
        for device in sorted(root.glob("bus/pci/devices/*"))
        if _read(device / "vendor") in _GPU_MAKERS and _read(device / "class").startswith(_GPU_CLASSES)
    ]
    return {str(index): int(_read(device / "numa_node") or -1) for index, device in enumerate(gpus)}


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
