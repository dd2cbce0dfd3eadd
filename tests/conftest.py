import pytest


def pytest_addoption(parser):
    parser.addoption("--clusters", action="store_true", help="also run tests on real batch systems and sshd")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--clusters"):
        for item in items:
            if item.get_closest_marker("cluster"):
                item.add_marker(pytest.mark.skip(reason="starts daemons that open ports; pass --clusters"))
