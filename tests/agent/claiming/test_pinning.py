"""The choice of cores, on machines that are only described."""

import math
from random import Random

import pytest

from pilotq.agent.claiming import topology
from pilotq.agent.claiming.node_resources import NodeResources
from pilotq.agent.claiming.pinning import Cpu, choose_cores, cores_to_pin
from pilotq.model.resources import Resources
from pilotq.model.shape import Shape
from support.basics import examples

# Two sockets of four cores. Linux numbers all first threads, and then all second ones.
THREADED = [Cpu(number % 8 // 4, number % 8, number) for number in range(16)]
# Some makers number the cores of their sockets in turn.
INTERLEAVED = [Cpu(number % 2, number, number) for number in range(8)]


def node_of(cpus, cores, gpu_nodes=None):
    gpus = list(gpu_nodes or {})
    return NodeResources(Resources(cores, 1, len(gpus)), gpus, cores_to_pin(cpus, cores, len(cpus), None), gpu_nodes)


def shape(cores, gpus=0):
    return Shape(Resources(cores, 0, gpus))


def test_a_core_comes_with_its_hardware_threads():
    assert node_of(THREADED, 8).take(shape(2)).cpus == (0, 1, 8, 9)


def test_where_threads_are_offered_as_cores_a_job_gets_siblings():
    assert node_of(THREADED, 16).take(shape(2)).cpus == (0, 8)


def test_a_job_stays_on_one_numa_node_and_small_jobs_leave_room_for_a_wide_one():
    node = node_of(INTERLEAVED, 8)
    assert [node.take(shape(cores)).cpus for cores in (1, 2, 4, 1)] == [(0,), (2, 4), (1, 3, 5, 7), (6,)]


def test_a_job_is_near_its_gpu():
    node = node_of(INTERLEAVED, 8, {"a": 1, "b": 0})
    assert [node.take(shape(2, 1)) for _ in "ab"] == [(("a",), (1, 3)), (("b",), (0, 2))]


def test_a_job_that_is_wider_than_a_numa_node_begins_at_its_gpu():
    assert node_of(INTERLEAVED, 8, {"a": 1}).take(shape(5, 1)).cpus == (0, 1, 3, 5, 7)


@pytest.mark.parametrize(
    ("offered", "granted", "stated", "is_pinned"),
    [
        (8, 8, None, True),
        (4, 16, None, True),
        (8, 8, False, False),
        (17, 17, None, False),  # The site offers more than it has.
        (17, 17, True, False),
        (4, 4, None, False),  # The batch system does not bind, so other jobs run on the same CPUs.
        (4, None, None, False),  # This is a local site.
        (4, None, True, True),
    ],
)
def test_when_jobs_are_pinned(offered, granted, stated, is_pinned):
    assert bool(cores_to_pin(THREADED, offered, granted, stated)) is is_pinned


@pytest.mark.parametrize("seed", range(examples(50)))
def test_the_choice_has_the_right_size_and_spans_numa_nodes_only_if_it_must(seed):
    rng = Random(seed)
    cpus = [Cpu(rng.randrange(4), number, number) for number in rng.sample(range(64), rng.randint(1, 32))]
    free, count = cores_to_pin(cpus, len(cpus), len(cpus), None), rng.randint(1, len(cpus))
    chosen = choose_cores(free, count, [rng.randrange(4)])
    assert len(set(chosen)) == count and set(chosen) <= set(free)
    fits = any(sum(cpu.numa_node == node for cpu in cpus) >= count for node in range(4))
    assert (len({core.numa_node for core in chosen}) == 1) is fits


def test_the_kernels_description_is_read(tmp_path):
    files = {"devices/system/cpu/cpu9/topology/thread_siblings_list": "1,9", "devices/system/cpu/cpu9/node1/x": ""}
    for address, vendor, kind, node in [
        ("0000:03:00.0", "0x1a03", "0x030000", 0),  # This is the graphics chip of the board's own controller.
        ("0000:17:00.0", "0x10de", "0x030200", 0),
        ("0000:17:00.1", "0x10de", "0x040300", 0),  # This is the GPU's sound device.
        ("0000:b1:00.0", "0x10de", "0x030200", 1),
    ]:
        named = {"vendor": vendor, "class": kind, "numa_node": node}
        files |= {f"bus/pci/devices/{address}/{name}": value for name, value in named.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert topology.read_cpus([9, 4], tmp_path) == [Cpu(1, 1, 9), Cpu(0, 4, 4)]
    assert topology.read_gpu_nodes(tmp_path) == {"0": 0, "1": 1}


def test_shares_of_a_gpu_never_overfill_a_device_and_all_of_it_comes_back():
    rng, node, running = Random(1), NodeResources(Resources(100, 0, 3), ["0", "1", "2"]), []
    for _ in range(500):
        shape = Shape(Resources(1, 0, rng.choice((0.1, 0.25, 0.3333, 0.6, 1, 2))))
        if node.fits(shape):
            running.append((shape, node.take(shape)))
            assert len(running[-1][1].gpus) == math.ceil(shape.resources.gpus)
        else:
            node.give(*running.pop(rng.randrange(len(running))))
        for gpu in "012":
            assert sum(min(one.resources.gpus, 1) for one, devices in running if gpu in devices.gpus) < 1.000001
    for entry in running:
        node.give(*entry)
    assert node.free == node.offered and node.fits(Shape(Resources(1, 0, 3))) == 1
