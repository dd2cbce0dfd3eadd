import contextlib
import os
import subprocess
import sys

import psutil
import pytest

from pilotq.config.settings import Broker, Settings
from pilotq.ledger.store.connection import Store
from pilotq.servers import service

# What any command does first, in a process of its own. It then stays until its stdin ends.
COMMAND = """
import pathlib, sys
from pilotq.servers import service
from pilotq.config.settings import Broker, Settings
settings = Settings(Broker(address=sys.argv[2] or None), {}, pathlib.Path(sys.argv[1]))
contact = service.ensure_up(settings, sys.argv[3:], lambda message: None)
print(contact.dumps().replace("\\n", ""), flush=True)
sys.stdin.read()
"""


class Home:
    """A home's servers, with a stand-in for the scheduler."""

    scheduler = ("sleep", "3600")

    def __init__(self, path, sites=None, **broker):
        self.path = path
        self.settings = Settings(Broker(**broker), sites or {}, path)
        self.said = []

    def up(self):
        return service.ensure_up(self.settings, self.scheduler, self.said.append)

    def down(self):
        return service.shut_down(self.settings)

    def command(self, *before):
        argv = [*before, sys.executable, "-c", COMMAND, self.path, self.settings.broker.address or "", *self.scheduler]
        return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def pids(self):
        return service.processes(self.path)

    def everything(self):
        """All processes that work in the home or descend from one that does, whether on record or not."""
        found = set()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                folders = (process.cwd(), process.environ().get("PWD"))  # a daemon leaves its folder
                if any(f"{folder}/".startswith(f"{self.path}/") for folder in folders) and process.pid != os.getpid():
                    found |= {process, *process.children(recursive=True)}
        return found

    def listening(self):
        links = [link for process in self.everything() for link in process.net_connections("inet")]
        return {tuple(link.laddr) for link in links if link.status in (psutil.CONN_LISTEN, psutil.CONN_NONE)}

    @staticmethod
    def redis(contact):
        return Store(contact).redis


@pytest.fixture(scope="module")
def new_home(tmp_path_factory):
    """Makes homes, under a name that no shell would survive, and stops them after the module."""
    with contextlib.ExitStack() as stack:

        def make(path=None, sites=None, **broker):
            home = Home(path or tmp_path_factory.mktemp("home") / "it's my $HOME é", sites, **broker)
            stack.callback(home.down)
            return home

        yield make
