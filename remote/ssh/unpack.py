"""The site's end of a deployment, which builds a release from the archive on stdin and switches to it atomically.

It is sent to the site as text. A release is a virtual environment, so that the agent and the Pythons it starts find
the packages while no variable leaks into jobs. Releases never change, since agents may be running from them.
"""

import compileall
import io
import os
import shlex
import shutil
import site
import subprocess
import sys
import tempfile
import venv
import zipfile
from importlib import util
from pathlib import Path

_NEEDED = "import ssl, pika, redis, msgpack, tenacity, cloudpickle, pilotq.agent"


def build(release: Path, archive: zipfile.ZipFile) -> None:
    venv.create(release, system_site_packages=True, symlinks=True)
    python = release / "bin" / "python"
    ask = [str(python), "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"]
    packages = Path(os.fsdecode(subprocess.check_output(ask)).removesuffix("\n"))
    archive.extractall(packages)
    if tuple(sys.version_info) < (3, 11, 3) and not util.find_spec("async_timeout"):
        # On these versions redis imports this package, for an asyncio client that the agent doesn't use.
        (packages / "async_timeout.py").write_text("from asyncio import timeout, timeout_at\n")
    if sys.prefix != sys.base_prefix:  # This is the user's own environment, whose packages Python jobs need.
        lines = (f"import site; site.addsitedir({folder!a})\n" for folder in site.getsitepackages())
        (packages / "underlying.pth").write_text("".join(lines))
    compileall.compile_dir(packages, quiet=2)  # Otherwise thousands of agents would each compile the files.
    subprocess.run([python, "-P", "-c", _NEEDED], check=True)


def main(folder: Path, label: str) -> None:
    os.umask(0o077)
    archive = zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read()))  # This refuses a truncated archive.
    for needed in reversed([folder / "releases", folder, *folder.parents]):
        if not needed.is_dir():
            needed.mkdir(exist_ok=True)
    release = Path(tempfile.mkdtemp(prefix=label.split()[0] + "-", dir=folder / "releases"))
    try:
        build(release, archive)
        wrapper = release / "wrapper"
        python = shlex.quote(str(release / "bin" / "python"))
        lines = ["#!/bin/sh", f"# pilotq {label}", f"# release {release.name}", f'exec {python} -P "$@"', ""]
        wrapper.write_bytes(os.fsencode("\n".join(lines)))
        wrapper.chmod(0o700)
    except BaseException:
        shutil.rmtree(release, ignore_errors=True)
        raise
    wrapper.replace(folder / "python")


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), sys.argv[2])
    except (OSError, zipfile.BadZipFile, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
