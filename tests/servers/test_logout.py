"""systemd does not run in the tests, so scripts give the answers that its manual pages describe."""

import getpass

import pytest

from pilotq.servers import logout


@pytest.mark.parametrize(
    ("settings", "is_killed"),
    [
        ({}, False),
        ({"KillUserProcesses": ["yes"]}, True),
        ({"KillUserProcesses": ["true"], "KillExcludeUsers": ["root", "ada"]}, False),
        ({"KillUserProcesses": ["true"], "KillOnlyUsers": ["bob"]}, False),
        ({"KillUserProcesses": ["false"], "KillOnlyUsers": ["ada"]}, True),
    ],
)
def test_whose_processes_logind_kills(settings, is_killed):
    assert logout.is_killed_at_logout(settings, "ada") == is_killed
    assert not logout.is_killed_at_logout(settings, "root")


@pytest.mark.parametrize(
    ("kills", "manager", "linger", "launcher", "cure"),
    [
        ("false", 0, "no", None, None),
        ("true", 0, "yes", "systemd-run", None),
        ("true", 0, "no", "systemd-run", "loginctl enable-linger"),
        ("true", 1, "no", None, "`site` under [broker]"),
    ],
)
def test_the_users_service_manager_is_used_or_the_cure_is_named(
    tmp_path, monkeypatch, kills, manager, linger, launcher, cure
):
    answers = {
        "busctl": f"echo b {kills}; echo as 0; echo 'as 1 \"not-{getpass.getuser()}\"'",
        "systemd-run": f"exit {manager}",
        "loginctl": f"echo Linger={linger}",
    }
    for name, text in answers.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_SESSION_ID", "1")
    said = []
    assert next(iter(logout.launcher(said.append)), None) == launcher
    assert [cure in line for line in said] == ([True] if cure else [])
