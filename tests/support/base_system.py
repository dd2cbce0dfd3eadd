"""A PATH with only some of this machine's programs."""

import os
from pathlib import Path

# These come with every Linux system, in coreutils, util-linux, findutils, sed, grep and the shells.
BASE = (
    *("bash", "sh", "env", "cat", "chmod", "cp", "cut", "date", "dd", "dirname", "basename", "echo", "expr", "head"),
    *("id", "ln", "ls", "mkdir", "mktemp", "mv", "printenv", "readlink", "realpath", "rm", "sleep", "tail", "touch"),
    *("tr", "true", "false", "uname", "wc", "setsid", "find", "xargs", "sed", "grep", "df"),
)


def path_with(folder, keep):
    """Returns a PATH of links to the programs whose names pass the test `keep`."""
    folder.mkdir(parents=True)
    for program in (one for entry in os.get_exec_path() if os.path.isdir(entry) for one in Path(entry).iterdir()):
        if keep(program.name) and not os.path.lexists(folder / program.name):
            (folder / program.name).symlink_to(program)
    return str(folder)
