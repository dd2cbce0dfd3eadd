"""What is said of running jobs, from what they use and how long they have run."""

import shutil
import subprocess
import sys

import pytest

from pilotq.agent.inside.measuring import cores_busy, doing
from pilotq.client.inspect.why.running import lateness, waste
from pilotq.model.usage_now import UsageNow


@pytest.mark.parametrize(
    ("ran", "stated", "siblings", "said"),
    [
        (9, 3, [], "its --time is 3s"),
        (70, 60, [], None),
        (5, None, [1, 1, 1], "its siblings took about 1s"),
        (1, None, [0.01] * 9, None),
        (900, None, [1], None),
        (900, None, [10] * 50 + [800] * 50, None),
        (900, None, [10] * 99 + [800], "its siblings took about 10s"),
        (900, 3600, [10] * 9, "its siblings took about 10s"),
    ],
)
def test_stragglers(ran, stated, siblings, said):
    assert lateness(ran, stated, siblings) == said


@pytest.mark.parametrize(
    ("ran", "cores", "gpus", "usage", "said"),
    [
        (60, 8, 0, UsageNow(1.0), "uses 1.0 of its 8 cores"),
        (60, 8, 0, UsageNow(6.0), None),
        (1, 8, 0, UsageNow(0.0), None),
        (60, 1, 0, UsageNow(0.0), None),
        (60, 8, 0, UsageNow(), None),
        (60, 8, 2, UsageNow(1.0, gpu_now=1.9), None),
        (60, 8, 4, UsageNow(8.0, gpu_now=1.0), "uses 1.0 of its 4 GPUs"),
    ],
)
def test_waste(ran, cores, gpus, usage, said):
    assert waste(ran, cores, gpus, usage) == said


@pytest.mark.parametrize(
    ("cpu", "gpu", "states", "said"),
    [
        (1.0, None, "RD", "computing"),
        (0.0, 0.9, "S", "computing"),
        (0.1, None, "SD", "waiting for a disk"),
        (0.0, 0.0, "SS", "idle"),
        (None, None, "S", None),
    ],
)
def test_what_a_job_does(cpu, gpu, states, said):
    assert doing(cpu, gpu, states) == said


def test_the_present_use_forgets_the_past():
    assert cores_busy([(0, 0), (95, 95), (99.9, 95)], (100, 95)) == 0
    assert cores_busy([(0, 0)], (0.5, 1)) == 2
    assert cores_busy([(0, 0)], (0.01, 0)) is None


_DRIVER = r"""
#include <string.h>
struct process { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; };
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *device) { *device = index + 1; return index > 1 ? 2 : 0; }
int nvmlDeviceGetHandleByUUID(char *uuid, long *device) { *device = 9; return strcmp(uuid, "MIG-a"); }
int nvmlDeviceGetMemoryInfo(long device, unsigned long long *memory) { memory[2] = device << 32; return 0; }
int nvmlDeviceGetUtilizationRates(long device, unsigned *rates) { rates[0] = 25 * device; return 3 * (device == 9); }
int nvmlDeviceGetComputeRunningProcesses_v3(long device, unsigned *count, struct process *found) {
    *count = 2, found[0] = (struct process){7, 100}, found[1] = (struct process){8, 20};
    return 0;
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_gpus_are_read_through_a_stand_in_for_nvidias_library(tmp_path):
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libnvidia-ml.so.1"]
    subprocess.run(build, input=_DRIVER, text=True, check=True)
    asks = [(["0", "1"], False), (["0"], True), (["MIG-a"], False), (["5"], False)]
    source = f"from pilotq.agent.inside.nvidia import usage; print([usage(*one, [8]) for one in {asks}])"
    printed = subprocess.check_output([sys.executable, "-c", source], env={"LD_LIBRARY_PATH": str(tmp_path)}, text=True)
    assert printed.strip() == str([(0.75, 3 << 32), (None, 20), (None, 9 << 32), (None, None)])
