"""Which declared files count as missing."""

import pytest

from pilotq.provenance.versions import missing_read


@pytest.mark.parametrize(
    ("read", "write", "absent"),
    [
        ("there", "other", None),
        ("gone", "other", "gone"),
        ("gone*", "other", None),
        ("gone[[]1]", "other", "gone[1]"),
        ("gone", "gone", None),
        ("gone", "gone2", "gone"),
        ("out/state", "out", None),
        ("out/state", "out/s*", None),
        ("out", "out/state", None),
    ],
)
def test_a_declared_path_must_exist_unless_the_run_may_write_it(tmp_path, monkeypatch, read, write, absent):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "there").touch()
    assert missing_read([read], [write]) == absent
