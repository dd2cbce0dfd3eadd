"""When the servers can't be had, one message says why and what to do."""

import os

import pytest

from pilotq.config.errors import BadInput, Unreachable
from pilotq.servers import files
from pilotq.servers.programs import finding


@pytest.fixture
def tools(tmp_path, monkeypatch):
    """Puts scripts first on PATH."""
    monkeypatch.setenv("PATH", f"{tmp_path}/sbin:{os.environ['PATH']}")

    def add(**scripts):
        (tmp_path / "sbin").mkdir(exist_ok=True)
        for name, text in scripts.items():
            path = tmp_path / "sbin" / name.replace("_", "-")
            path.write_text(f"#!/bin/sh\n{text}\n")
            path.chmod(0o700)

    return add


def test_a_server_that_cannot_start_is_reported_in_its_words_without_secrets(new_home, tools, tmp_path):
    tools(erl="", rabbitmq_server="echo out of luck; grep default_pass rabbitmq.conf; exit 7")
    (tmp_path / "plugins" / "rabbit_common-4.0.0").mkdir(parents=True)
    home = new_home()
    with pytest.raises(Unreachable, match=r"(?s)RabbitMQ ended with status 7.*out of luck.*default_pass = \*\*\*"):
        home.up()
    assert not home.everything()


def test_old_servers_are_passed_over_and_a_failed_install_is_explained(tools, tmp_path, monkeypatch):
    tools(redis_server="echo Redis server v=6.2.7", erl="", rabbitmq_server="")
    (tmp_path / "plugins" / "rabbit_common-3.8.2").mkdir(parents=True)
    monkeypatch.setenv("PATH", str(tmp_path / "sbin"))
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(Unreachable, match=r"servers pack.*apt install rabbitmq-server"):
        finding.find_servers(print)


def test_a_home_that_cannot_be_made_is_explained(new_home, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Unreachable, match="PILOTQ_HOME"):
        new_home(tmp_path / "file" / "home").up()


def test_state_of_a_newer_format_is_refused_and_left_alone(new_home):
    home = new_home()
    files.make_home(home.path)
    state = home.path / "servers" / "state.1.json"
    state.write_text('{"format": 999}')
    with pytest.raises(BadInput, match="upgrade pilotq"):
        home.up()
    assert state.read_text() == '{"format": 999}'
    state.unlink()
