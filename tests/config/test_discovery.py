"""Which settings file a folder gets."""

import os

import pytest

from pilotq.config.errors import BadInput
from pilotq.config.jobs.fit import eligible
from pilotq.config.settings import load_settings, parse_settings
from pilotq.model.shape import Shape


@pytest.fixture
def below(tmp_path, monkeypatch):
    """Returns the file of the project in whose subfolder the test then is."""
    (tmp_path / "a/b").mkdir(parents=True)
    (path := tmp_path / "pilotq.toml").write_text("[sites.local]\n")
    monkeypatch.chdir(tmp_path / "a/b")
    monkeypatch.delenv("PILOTQ_CONFIG", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    return path


def test_the_nearest_file_above_counts(below):
    assert load_settings().path == below
    (nearer := below.parent / "a/pilotq.toml").write_text("")
    assert load_settings().path == nearer


def test_a_file_that_others_can_write_must_be_named(below):
    below.chmod(0o646)
    with pytest.raises(BadInput, match="chmod go-w"):
        load_settings()
    assert load_settings(below).path == below


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_strangers_file_is_refused_or_in_a_public_folder_passed_over(below):
    os.chown(below, 65534, -1)
    with pytest.raises(BadInput, match="another user owns it"):
        load_settings()
    below.parent.chmod(0o1777)
    assert load_settings().path is None


def test_default_sites_take_the_jobs_that_name_none():
    sites = parse_settings('default_sites = ["a"]\n[sites.a]\nlrm = "manual"\n[sites.b]\nlrm = "manual"').sites.values()
    assert (eligible(Shape(), sites), eligible(Shape(sites=("b",)), sites)) == (["a"], ["b"])
    with pytest.raises(BadInput, match="default_sites: unknown site 'c'"):
        parse_settings('default_sites = ["c"]')
