"""Implements `up` and `down`, and runs the scheduler in the foreground."""

import contextlib
import os
import time

from ...config.contact import Contact
from ...config.errors import BadInput, Unreachable
from ...config.settings import Settings
from ...config.site import Site
from ...config.variables import without_secrets
from ...model.records import BlockRecord
from ...model.states import BlockState, RequestedState
from ...queues.publisher import open_intake
from ...servers import files, service
from ...servers.requirements import external_servers
from ...servers.supervision.state import current_state
from ..session import Notify, Purpose, Session

_RELEASE_SECONDS = 90.0
_SCHEDULER_SECONDS = 60.0


def up(settings: Settings, notify: Notify) -> Session:
    session = Session(settings, Purpose.SUBMIT, notify)
    session.editor.request_state(RequestedState.UP)
    open_intake(session.store.contact)
    deadline = time.monotonic() + _SCHEDULER_SECONDS
    while not session.with_retry(session.has_scheduler):
        if time.monotonic() > deadline:
            raise Unreachable(f"no scheduler started. {files.last_lines(files.log_path(settings.home, 'scheduler'))}")
        time.sleep(0.05)
    return session


def down(settings: Settings, notify: Notify) -> list[BlockRecord]:
    """Stops pilotq, and returns the blocks whose end could not be confirmed. Their agents leave by themselves."""
    left: list[BlockRecord] = []
    sites: dict[str, Site] = {}
    # After an unclean stop the servers are needed once more, to release the blocks that outlived them.
    if service.running(settings) or service.processes(settings.home) or _ended_uncleanly(settings):
        try:
            session = Session(settings, Purpose.STOP, notify)
            sites = session.reader.all_sites()
            left = _release_blocks(session)
            session.close()
        except (Unreachable, BadInput) as error:
            if external_servers(settings) and not service.processes(settings.home):
                raise
            notify(f"no block could be released, because {error}")
    service.shut_down(settings)
    for site in sites.values():
        if site.ssh:
            from ...remote.ssh.runner import logout

            logout(site, settings.home)
    return left


def run_scheduler(settings: Settings, notify: Notify) -> int:
    from ...scheduler.service import Service

    session = Session(settings, Purpose.SUBMIT, notify, schedule=False)
    contact = for_nodes = session.store.contact
    files.make_home(settings.home)
    if not session.external_servers:
        for_nodes = Contact.read(files.nodes_contact_path(settings.home))
    for name in os.environ.keys() - without_secrets(os.environ).keys():
        del os.environ[name]  # Blocks inherit this environment, so it must hold no secrets.
    with contextlib.closing(session):
        return Service(contact, for_nodes, settings.home, None).run()


def _ended_uncleanly(settings: Settings) -> bool:
    state = current_state(settings.home)
    return bool(state and state.phase != "stopped")


def _release_blocks(session: Session) -> list[BlockRecord]:
    reader = session.reader
    # Only a poll confirms that a block has ended.
    slowest = max((site.min_poll_interval for site in reader.all_sites().values()), default=0)
    deadline = time.monotonic() + _RELEASE_SECONDS + slowest
    session.editor.request_state(RequestedState.DOWN)
    while True:
        blocks = session.with_retry(
            lambda: [block for name in reader.all_sites() for block in reader.live_blocks(name)]
        )
        out_of_reach = all(
            block.state is BlockState.ENDING and reader.site(block.site).is_unreachable for block in blocks
        )
        if (out_of_reach and not any(block.count("agents") for block in blocks)) or time.monotonic() > deadline:
            return blocks
        time.sleep(0.05)
