"""Writes the shims for a user."""

import os
from pathlib import Path

from ....config.errors import BadInput
from ....config.settings import Settings
from ....lrm.shims.folder import write_shims


def install_shims(folder: str, settings: Settings) -> Path:
    """Returns the folder's absolute path. The shims keep to these settings, wherever a tool calls them."""
    variables = {"PILOTQ_CONFIG": str(settings.path)} if settings.path else {}
    path = Path(os.path.abspath(os.path.expanduser(folder)))
    try:
        write_shims(path, variables | {"PILOTQ_HOME": str(settings.home.parent)})
    except OSError as error:
        raise BadInput(f"{error.filename or path}: {error.strerror}; choose a folder that you can write to") from None
    return path
