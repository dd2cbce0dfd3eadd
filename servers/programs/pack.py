"""Carries the servers' installation to a machine with no internet."""

import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from ...config.errors import BadInput
from ..copies import archives
from . import install
from .rabbitmq_server import SMALL_RESERVE


def pack(path: Path, notify: Callable[[str], None]) -> None:
    prefix = install.installed(notify)
    with archives.writing(path, install.COMPLETE) as archive:
        for name in sorted(os.listdir(prefix), key=lambda name: name != install.COMPLETE):
            archive.add(prefix / name, name)


def unpack(path: Path) -> Path:
    """Installs the servers in place of any that were there, and returns their folder."""
    prefix = install.prefix_path()
    with install.lock(), archives.extracted(path, prefix, install.COMPLETE, "pilotq servers pack") as folder:
        if (machine := (folder / install.COMPLETE).read_text()) != os.uname().machine:
            raise BadInput(f"{path} is for {machine[:20]} machines; pack it on one that is {os.uname().machine}")
        for argv in ([f"{folder}/{install.REDIS}", "--version"], [f"{folder}/bin/erl", *SMALL_RESERVE.split(), "+V"]):
            env = os.environ | {"ERL_ROOTDIR": str(folder / "lib/erlang")} | install.environment(str(folder))
            if (tried := subprocess.run(argv, env=env, capture_output=True, text=True)).returncode:
                raise BadInput(
                    f"the programs in {path} don't run here: {tried.stderr.strip()[-300:]}. "
                    "Pack them on a machine whose C library is no newer than this one's; `ldd --version` shows it"
                )
        old = folder.with_name(f"{folder.name}.old")
        if prefix.exists():
            prefix.rename(old)
        folder.rename(prefix)
        shutil.rmtree(old, ignore_errors=True)
    return prefix
