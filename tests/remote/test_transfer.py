"""Staging with the real rsync, on this machine and through a real sshd."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from pilotq.config.site import Site
from pilotq.remote.errors import MissingFile, SiteError
from pilotq.remote.transfer import pull, push, remove_trees
from support.basics import wait_for
from support.sshd import HOST, sshd

REMOTE = Site("cluster", ssh=HOST)
ODD = ["two words", "it's", '"q"', "-rf", "--delete", "größe 名", "#hash", ";semi", "a:b", "st*r [x]", "new\nline"]
ODD += ["$(false)", "back\\slash", " edge ", "sub dir/-deep", os.fsdecode(b"latin\xe9")]


@pytest.fixture(params=["local", pytest.param("ssh", marks=pytest.mark.cluster)])
def site(request):
    if request.param == "local":
        yield Site("local")
    else:
        with sshd():
            yield REMOTE


@pytest.fixture(params=[push, pull])
def copy(request):
    return request.param


@pytest.fixture
def source(tmp_path):
    return make(tmp_path / "from: it's [ü] $x", {})


@pytest.fixture
def target(tmp_path):
    return tmp_path / "to" / '-"ü" [a] *'


def make(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if not path.is_dir()}


def test_odd_names_survive_and_only_what_is_named_is_copied(site, copy, tmp_path, source, target):
    files = {name: os.fsencode(name) for name in [*ODD, "tree/a/b", "tree/.hidden"]}
    make(source, files | {"unnamed": b"", "stair x": b"", "sub dir/unnamed": b""})
    (source / "tree/empty").mkdir()
    (source / "-rf").chmod(0o755)
    copy(site, tmp_path, str(source), [*ODD, "./tree/"], str(target))
    assert contents(target) == files
    assert (target / "tree/empty").is_dir() and os.access(target / "-rf", os.X_OK)


def test_a_dot_means_the_whole_folder(site, copy, tmp_path, source, target):
    make(source, {"a": b"1", "b/c": b"2"}).chmod(0o755)
    make(target, {}).chmod(0o700)
    copy(site, tmp_path, str(source), ["."], str(target))
    assert contents(target) == contents(source) and target.stat().st_mode & 0o777 == 0o700


def test_a_missing_file_is_named_and_nothing_is_copied(site, copy, tmp_path, source, target):
    make(source, {"there": b"1"})
    (source / "dangling").symlink_to("nowhere")
    for name in ("-not ü", "dangling", "there/below"):
        with pytest.raises(MissingFile, match=name):
            copy(site, tmp_path, str(source), ["there", name], str(target))
    assert not target.exists()


@pytest.mark.parametrize("name", ["../beside", "a/../../beside", "/beside", ""])
def test_names_must_lie_within_the_folder(copy, tmp_path, source, target, name):
    make(tmp_path, {"beside": b"1"})
    with pytest.raises(MissingFile, match="no name within"):
        copy(Site("local"), tmp_path, str(source), [name], str(target))


def test_push_follows_links(site, tmp_path, source, target):
    outside = make(tmp_path / "outside", {"data": b"1"})
    (outside / "loop").symlink_to(outside)
    (source / "file").symlink_to(outside / "data")
    (source / "folder").symlink_to(outside)
    push(site, tmp_path, str(source), ["file", "folder"], str(target))
    assert contents(target) == {"file": b"1", "folder/data": b"1"}
    assert not any(path.is_symlink() for path in target.rglob("*"))


@pytest.mark.parametrize("size", [10, 17 << 20])
@pytest.mark.slow
def test_push_sends_only_changes_however_quick(site, tmp_path, source, target, size):
    make(source, {"same": b"s" * size, "changed": b"1"})
    push(site, tmp_path, str(source), ["same", "changed"], str(target))
    inode = (target / "same").stat().st_ino
    make(source, {"changed": b"2"})
    push(site, tmp_path, str(source), ["same", "changed"], str(target))
    assert (target / "same").stat().st_ino == inode and (target / "changed").read_bytes() == b"2"


def test_a_pushed_folder_loses_what_its_source_has_lost(site, tmp_path, source, target):
    make(source, {"db/old *": b"1", "db/was folder/x": b"2", "db/was file": b"3", "top/x": b"4", "other": b"5"})
    push(site, tmp_path, str(source), ["db", "top", "other"], str(target))
    for name in ("db", "top"):
        shutil.rmtree(source / name)
    now = {"db/was folder": b"6", "db/was file/x": b"7", "top": b"8"}
    push(site, tmp_path, str(make(source, now)), ["db", "top"], str(target))
    assert contents(target) == now | {"other": b"5"}


def test_pull_follows_only_links_within_the_folder(site, tmp_path, source, target):
    outside = make(tmp_path / "outside", {"private": b"no"})
    make(source, {"real": b"yes", "out/plain": b"yes"})
    links = {"named": "real", "out/in": "../real", "out/away": outside, "out/up": "../../outside/private"}
    for name, to in (links | {"out/dangling": "nowhere", "out/loop": "."}).items():
        (source / name).symlink_to(to)
    pull(site, tmp_path, str(source), ["named", "out"], str(target))
    assert contents(target) == dict.fromkeys(["named", "out/plain", "out/in"], b"yes")
    for name in ("out/up", "out/away/private"):
        with pytest.raises(MissingFile, match=f"{name} is a link that leads out"):
            pull(site, tmp_path, str(source), [name], str(target))


def test_pull_writes_nothing_outside_the_target(site, tmp_path, source, target):
    outside = make(tmp_path / "outside", {"kept": b"old"})
    make(source, {"file": b"new", "folder/kept": b"new"})
    make(target, {})
    (target / "file").symlink_to(outside / "kept")
    (target / "folder").symlink_to(outside)
    with pytest.raises(MissingFile, match="folder is a link that leads out"):
        pull(site, tmp_path, str(source), ["file", "folder/kept"], str(target))
    assert (target / "file").is_symlink()
    pull(site, tmp_path, str(source), ["file"], str(target))
    assert (target / "file").read_bytes() == b"new" and contents(outside) == {"kept": b"old"}


def test_trees_are_removed_without_following_links(site, tmp_path):
    outside = make(tmp_path / "outside", {"kept": b"1"})
    tree = make(tmp_path / "-it's *", {"locked/file": b""})
    (tree / "locked").chmod(0o500)
    (tree / "link").symlink_to(outside)
    (tmp_path / "link").symlink_to(outside)
    remove_trees(site, tmp_path, [str(tree), f"{tmp_path}/link/", str(tmp_path / "absent")])
    assert not tree.exists() and not (tmp_path / "link").is_symlink() and contents(outside) == {"kept": b"1"}


def test_the_home_folder_is_never_removed(tmp_path, monkeypatch):
    home = make(tmp_path / "users" / "me", {"kept": b"1"})
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(make(tmp_path / "here", {}))
    for path in ("~", "~/", "~/..", ""):
        with pytest.raises(SiteError, match="will not remove"):
            remove_trees(Site("local"), tmp_path, [path])
    assert contents(home) == {"kept": b"1"}


@pytest.mark.cluster
class TestSlowTransfer:
    DATA = os.urandom(4 << 20)

    @pytest.fixture
    def server(self, tmp_path, source, monkeypatch):
        """With an rsync that takes four seconds over the file."""
        make(source, {"big": self.DATA})
        slow = make(tmp_path / "bin", {"rsync": f'#!/bin/sh\nexec {shutil.which("rsync")} --bwlimit=1M "$@"'.encode()})
        (slow / "rsync").chmod(0o700)
        monkeypatch.setenv("PATH", f"{slow}:{os.environ['PATH']}")
        with sshd() as running:
            yield running

    def test_it_outlasts_command_timeout(self, server, copy, tmp_path, source, target):
        copy(REMOTE, tmp_path, str(source), [], str(target))
        began = time.monotonic()
        copy(replace(REMOTE, command_timeout=2), tmp_path, str(source), ["big"], str(target))
        assert time.monotonic() - began > 2 and contents(target) == {"big": self.DATA}

    @pytest.mark.parametrize(("harm", "words"), [("cut", "rsync with cluster failed"), ("freeze", "stood still")])
    def test_a_broken_one_leaves_nothing_partial(self, server, copy, tmp_path, source, target, harm, words):
        with ThreadPoolExecutor() as pool:
            site = replace(REMOTE, command_timeout=3)
            running = pool.submit(copy, site, tmp_path, str(source), ["big"], str(target))
            wait_for(lambda: list(target.rglob(".big.*")), "the transfer to begin")
            getattr(server, harm)()
            with pytest.raises(SiteError, match=words):
                running.result(30)
        server.cut()
        wait_for(lambda: not list(target.iterdir()), "the partial file to go", 10)
