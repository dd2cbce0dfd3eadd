"""Real, private batch systems, from the scripts in tests/clusters."""

import contextlib
import ctypes
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from pilotq.lrm.allocation.environment import command_environment

from .basics import ROOT

SCRIPTS = ROOT / "tests" / "clusters"
CONDOR_PREFIX = os.environ.get("CONDOR_PREFIX") or ("/opt/htcondor" if os.path.isdir("/opt/htcondor") else "")
SLURM_PREFIX = os.environ.get("SLURM_PREFIX") or "/opt/slurm-24.11"
PBS_PREFIX = os.environ.get("PBS_PREFIX") or "/opt/pbs"
FLUX_PREFIX = os.environ.get("FLUX_PREFIX") or "/opt/flux"
KUBERNETES_PREFIX = os.environ.get("KUBERNETES_PREFIX") or "/opt/k8s"
_NEW_NETWORK = 0x40000000  # This is CLONE_NEWNET.


class Cluster:
    def __init__(self, name, folder, env):
        self.name = name
        self.dir = folder
        self.env = env  # only what must be added to the environment

    def on(self, host="login1"):
        """Returns the words that start a command on one of its hosts, if it has hosts of its own."""
        return [self.dir / "on", host] if (self.dir / "on").exists() else []

    @contextlib.contextmanager
    def network_of(self, host):
        """Gives this thread the host's network, so that it reaches the servers there."""
        pid, setns = (self.dir / "pids" / f"host-{host}").read_text().split()[0], ctypes.CDLL(None).setns
        with open("/proc/thread-self/ns/net") as own, open(f"/proc/{pid}/ns/net") as theirs:
            assert setns(theirs.fileno(), _NEW_NETWORK) == 0
            try:
                yield
            finally:
                assert setns(own.fileno(), _NEW_NETWORK) == 0

    def run(self, argv, **options):
        """Run one of the batch system's commands, and return the CompletedProcess."""
        env = command_environment(os.environ) | self.env
        return subprocess.run(
            [*self.on(), *argv], **{"env": env, "capture_output": True, "text": True, "timeout": 120} | options
        )

    @contextlib.contextmanager
    def as_default(self):
        """Make it the batch system that this process and its children talk to."""
        with pytest.MonkeyPatch.context() as patch:
            for name, value in self.env.items():
                patch.setenv(name, value)
            yield

    def outage(self):
        """Stop the controller. Jobs run on."""
        _script(self.name, "outage", self.dir)

    def recover(self):
        _script(self.name, "recover", self.dir)


def slurm(folder=None, **settings):
    """Settings: nodes (4), cpus (8), memory in MiB (16000)."""
    return _cluster("slurm", "slurmctld", folder, settings)


def centre(folder=None, **settings):
    """Returns Slurm 24.11 with accounting, binding, limits and preemption. tests/clusters/centre lists its queues."""
    if os.geteuid() or len(os.sched_getaffinity(0)) < 2:
        pytest.skip("the centre needs root and two cores")
    return _cluster("centre", f"{SLURM_PREFIX}/usr/sbin/slurmdbd", folder, {"slurm_prefix": SLURM_PREFIX} | settings)


def sge(folder=None, **settings):
    """Settings: slots (32)."""
    return _cluster("sge", "sge_qmaster", folder, settings)


def htcondor(folder=None, **settings):
    """Settings: cpus (8), memory in MiB (16000). Under root, its commands and jobs run as nobody."""
    settings = {"condor_prefix": CONDOR_PREFIX} | settings
    return _cluster("htcondor", f"{settings['condor_prefix']}/usr/sbin/condor_schedd", folder, settings)


def pbs(**settings):
    """Returns OpenPBS. tests/clusters/pbs lists its queues. Settings: nodes (4), cpus (8), memory in MiB (4000)."""
    _need_root("pbs")
    return _cluster("pbs", f"{PBS_PREFIX}/sbin/pbs_server.bin", None, {"pbs_prefix": PBS_PREFIX} | settings)


def flux(**settings):
    """Settings: nodes (4)."""
    _need_root("flux")
    return _cluster("flux", f"{FLUX_PREFIX}/bin/flux", None, {"flux_prefix": FLUX_PREFIX} | settings)


def kubernetes(**settings):
    """Settings: nodes (4), cpus (8), memory in MiB (16000). Its images' python3 is the one that runs the tests."""
    _need_root("kubernetes")
    own = {"kubernetes_prefix": KUBERNETES_PREFIX, "image_path": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    return _cluster("kubernetes", f"{KUBERNETES_PREFIX}/bin/kube-apiserver", None, own | settings)


def _need_root(name):
    if os.geteuid():
        pytest.skip(f"{name} needs root")


@contextlib.contextmanager
def open_folder(parent="/tmp"):
    """A temporary folder with a short path, which every user can enter."""
    with tempfile.TemporaryDirectory(prefix="pq-", dir=parent, ignore_cleanup_errors=True) as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@contextlib.contextmanager
def _cluster(name, daemon, folder, settings):
    if not shutil.which(daemon, path=f"{os.environ['PATH']}:/usr/sbin"):
        pytest.skip(f"{name} is not installed; tests/clusters/{name} names its packages")
    with contextlib.ExitStack() as stack:
        if folder is None or not _usable(name, Path(folder)):
            # PBS refuses to live under a folder that others can write to.
            folder = stack.enter_context(open_folder("/var/lib" if name == "pbs" else "/tmp")) / name
        exports = _script(name, "up", folder, {key.upper(): str(value) for key, value in settings.items()})
        stack.callback(_script, name, "down", folder)
        pairs = (shlex.split(line)[1].split("=", 1) for line in exports.splitlines())
        yield Cluster(name, Path(folder), {key: value.replace("$PATH", os.environ["PATH"]) for key, value in pairs})


def _usable(name, folder):
    """Socket names are short, and pytest's folders are closed to the user nobody."""
    closed = any(parent.exists() and not parent.stat().st_mode & 0o001 for parent in folder.parents)
    return len(str(folder)) <= 70 and not (name == "htcondor" and os.geteuid() == 0 and closed)


def _script(name, action, folder, settings=None):
    env = command_environment(os.environ) | (settings or {})
    done = subprocess.run([SCRIPTS / name, action, folder], env=env, capture_output=True, text=True, timeout=200)
    logs = (f"{log.name}: {log.read_text(errors='replace')[-1000:]}" for log in Path(folder).glob("log/*"))
    assert done.returncode == 0, "\n".join([f"{name} {action}: {done.stderr}", *logs])
    return done.stdout
