import pytest

from pilotq.compat.coasters import import_sites
from pilotq.config.settings import parse_settings
from pilotq.lrm.registry import effective


@pytest.fixture(scope="session")
def load():
    """Imports a file, and gives its sites as the scheduler would see them, with the notices."""

    def load(path):
        text, notices = import_sites(path)
        return {name: effective(site) for name, site in parse_settings(text).sites.items()}, notices

    return load


@pytest.fixture
def load_text(load, tmp_path):
    def load_text(content):
        path = tmp_path / "sites.xml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(path)

    return load_text


@pytest.fixture
def load_pool(load_text):
    """Imports one pool. Its profiles start on line 3, and its notices come as one text."""

    def load_pool(jobmanager="local:slurm", *, url="none", extra="", **profiles):
        lines = [f'<profile namespace="globus" key="{key}">{value}</profile>' for key, value in profiles.items()]
        execution = f'<execution provider="coaster" jobmanager="{jobmanager}" url="{url}"/>'
        sites, notices = load_text("\n".join(['<pool handle="a">', execution, *lines, extra, "</pool>"]))
        return sites["a"], "\n".join(notices)

    return load_pool
