"""The scheduler as commands start it on demand. Users run one in the foreground with `pilotq scheduler`."""

import argparse
import os
import sys
from pathlib import Path

from ..config.contact import Contact
from ..config.errors import BadInput
from ..servers.files import contact_path, nodes_contact_path
from .service import Service

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m pilotq.scheduler", description=__doc__)
    parser.add_argument("home", type=Path)
    parser.add_argument("--idle-stop", type=float, required=True)
    options = parser.parse_args()
    here, for_nodes = (Contact.read(path(options.home)) for path in (contact_path, nodes_contact_path))
    try:
        status = Service(here, for_nodes, options.home, options.idle_stop).run()
    except BadInput as error:  # The ledger has a newer format, so the supervisor should not restart the scheduler.
        print(error, file=sys.stderr)
        status = 0
    sys.stderr.flush()
    os._exit(status)  # A normal exit could hang, because a thread may be waiting for a batch system.
