"""Makes a folder slow for the processes that are started with a preloaded library."""

import shutil
import subprocess

import pytest

# While the file $SLOW_DISK_STALL exists, calls on files under $SLOW_DISK wait. A sync there always takes
# $SLOW_DISK_SYNC microseconds.
_SOURCE = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int is_slow(int descriptor) {
    char link[64], path[4096] = "";
    const char *folder = getenv("SLOW_DISK");
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return folder && readlink(link, path, sizeof path - 1) > 0 && !strncmp(path, folder, strlen(folder));
}

static void stall(void) {
    while (!access(getenv("SLOW_DISK_STALL"), F_OK)) usleep(20000);
}

static int slow_sync(const char *name, int descriptor) {
    if (is_slow(descriptor)) {
        stall();
        usleep(atoi(getenv("SLOW_DISK_SYNC")));
    }
    return ((int (*)(int))dlsym(RTLD_NEXT, name))(descriptor);
}

int fsync(int descriptor) { return slow_sync("fsync", descriptor); }
int fdatasync(int descriptor) { return slow_sync("fdatasync", descriptor); }

int chdir(const char *path) {
    const char *folder = getenv("SLOW_DISK");
    if (folder && !strncmp(path, folder, strlen(folder))) stall();
    return ((int (*)(const char *))dlsym(RTLD_NEXT, "chdir"))(path);
}
"""


def slow_disk(build_folder, slow_folder, sync_seconds=0.0):
    """Returns the variables to start processes with, and the file whose presence stalls the folder."""
    if not shutil.which("cc"):
        pytest.skip("this needs a C compiler")
    library, stall = build_folder / "slow_disk.so", build_folder / "stall"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library, "-ldl"], input=_SOURCE.encode(), check=True
    )
    settings = {"SLOW_DISK": slow_folder, "SLOW_DISK_STALL": stall, "SLOW_DISK_SYNC": round(sync_seconds * 1e6)}
    return {name: str(value) for name, value in {"LD_PRELOAD": library, **settings}.items()}, stall
