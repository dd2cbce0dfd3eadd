"""A small file system of a test's own, which may be filled."""

import contextlib
import errno
import os
import subprocess


@contextlib.contextmanager
def small_disk(folder, megabytes):
    """Mounts one at `folder` if this user may, and yields whether it did."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=700", "tmpfs", folder]
    mounted = os.geteuid() == 0 and subprocess.run(mount, capture_output=True).returncode == 0
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.contextmanager
def filled(folder):
    assert os.path.ismount(folder), "only a small disk may be filled"
    with open(folder / "ballast", "wb", buffering=0) as ballast:
        try:
            for step in (1 << 22, 1 << 12):
                try:
                    while True:
                        ballast.write(bytes(step))
                except OSError as error:
                    assert error.errno == errno.ENOSPC
            yield
        finally:
            (folder / "ballast").unlink()
