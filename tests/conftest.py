import contextlib
import os
import signal
import sys

import pytest

from support import clusters
from support.campaign import campaign  # noqa: F401 (a fixture)
from support.lab import Lab
from support.played import played  # noqa: F401 (a fixture)
from support.servers import real_servers

pytest.register_assert_rewrite("support.as_sbatch")

WITH_OWN_SERVERS = {"private_lab", "new_home"}


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run tests that start servers of their own, or take long")
    parser.addoption("--clusters", action="store_true", help="also run tests on real batch systems and sshd")
    parser.addoption("--scripts", type=int, default=30, help="how many generated scripts to compare with sbatch")
    parser.addoption("--only-skipped", action="store_true", help="run only the tests that the last run skipped")


def pytest_terminal_summary(terminalreporter, config):
    if hasattr(config, "cache") and not hasattr(config, "workerinput"):
        config.cache.set("skipped", [report.nodeid for report in terminalreporter.stats.get("skipped", ())])


def pytest_configure(config):
    if config.getoption("markexpr") == "fast":
        os.environ["FEWER_EXAMPLES"] = "1"
    # A shell, nohup or a profiler may ignore or block these, and so would the commands that the tests signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


@pytest.hookimpl(tryfirst=True)  # The marks must be there before `-m` selects by them.
def pytest_collection_modifyitems(config, items):
    if config.getoption("--only-skipped"):
        skipped = set(config.cache.get("skipped", ()))
        items[:] = [item for item in items if item.nodeid in skipped]
    for item in items:
        if item.get_closest_marker("cluster"):
            if not config.getoption("--clusters"):
                item.add_marker(pytest.mark.skip(reason="starts daemons that open ports; pass --clusters"))
        elif item.get_closest_marker("slow") or WITH_OWN_SERVERS.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
            if not config.getoption("--slow"):
                item.add_marker(pytest.mark.skip(reason="starts servers of its own, or takes long; pass --slow"))
        elif "servers" not in item.fixturenames:
            item.add_marker(pytest.mark.fast)


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """Shared by many tests, so none may stop them."""
    with real_servers(tmp_path_factory.mktemp("servers")) as contact:
        yield contact


@pytest.fixture
def lab(tmp_path, servers):
    with contextlib.closing(Lab(tmp_path, servers)) as lab:
        yield lab


@pytest.fixture
def private_lab(tmp_path):
    """With servers of its own, which the test may kill. They take some seconds to start."""
    with contextlib.closing(Lab(tmp_path)) as lab:
        yield lab


@pytest.fixture
def inside(lab, monkeypatch, request):
    """The lab, with this process as its user: for the Python interface."""
    # An Executor would take all the suite's other files for the user's modules, and send them along.
    for name, module in list(sys.modules.items()):
        if name.rpartition(".")[2].startswith("test_") and module is not request.module:
            monkeypatch.delitem(sys.modules, name)
    for name in os.environ.keys() - lab.env.keys():
        monkeypatch.delenv(name)
    for name, value in lab.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(lab.dir)
    return lab


@pytest.fixture(scope="module")
def slurm_cluster():
    with clusters.slurm() as cluster:
        yield cluster


@pytest.fixture
def on_slurm(slurm_cluster, lab):
    """The lab, with a real Slurm of 4 nodes of 8 cores as its batch system."""
    lab.env |= slurm_cluster.env
    return lab
