"""Where the servers listen, for each kind of site."""

import pytest

from pilotq.client.sites import effective_settings
from pilotq.servers import listening


@pytest.mark.parametrize(
    ("site", "addresses"),
    [
        ('lrm = "local"', []),
        ('lrm = "slurm"\nssh = "login"', ["127.0.0.1"]),
        ('lrm = "slurm"', ["127.0.0.1", "0.0.0.0"]),
        ('lrm = "manual"', ["127.0.0.1", "0.0.0.0"]),
    ],
)
def test_only_a_site_with_other_nodes_opens_the_servers_to_other_hosts(tmp_path, site, addresses):
    (path := tmp_path / "pilotq.toml").write_text(f"[sites.s]\n{site}\n")
    assert listening.needed(effective_settings(path)) == addresses


def test_a_port_is_not_bound_both_everywhere_and_at_one_address():
    assert listening.to_bind(["127.0.0.1", "0.0.0.0", "::1"]) == ["0.0.0.0", "::1"]
