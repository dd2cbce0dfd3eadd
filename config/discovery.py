"""Finds the settings file, as git finds a repository."""

import grp
import os
import stat
from pathlib import Path

from .errors import BadInput
from .login import user_name

_NAME = "pilotq.toml"


def project_file() -> Path | None:
    """Returns the file in the working folder, or in the nearest folder above it."""
    try:
        start = Path.cwd()
    except FileNotFoundError:
        return None
    for folder in (start, *start.parents):
        if not os.path.lexists(path := folder / _NAME):
            continue
        is_own = path.lstat().st_uid == os.geteuid()
        if not is_own and folder.stat().st_mode & stat.S_ISVTX:  # Anybody can leave a file in a folder such as /tmp.
            continue
        if doubt := _doubt(path, is_own):
            raise BadInput(f"{path} is not used, because {doubt}. If you trust it as it is, pass --config {path}")
        return path
    return None


def personal_file() -> Path | None:
    import platformdirs

    path = platformdirs.user_config_path("pilotq") / _NAME
    return path if os.path.exists(path) else None


def _doubt(path: Path, is_own_link: bool) -> str | None:
    """Settings run commands in the user's name, so nobody else may have written them."""
    try:
        status = path.stat()
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    if not is_own_link or status.st_uid != os.geteuid():
        return "another user owns it; put a copy of your own in its place or in a folder below"
    if status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and not _has_private_group(path, status.st_gid)):
        return f"other users can write it; run `chmod go-w {path}`"
    return None


def _has_private_group(path: Path, group_id: int) -> bool:
    """Many systems give each user a group of their own, and a umask that lets it write."""
    try:
        group, attributes = grp.getgrgid(group_id), os.listxattr(path)
    except (KeyError, OSError):
        return False
    is_private = group.gr_name == user_name() and set(group.gr_mem) <= {user_name()}
    return is_private and not any("acl" in name for name in attributes)
