"""Implements `up` and `down`, and runs the scheduler in the foreground."""

import contextlib
import functools
import os

from ...config.contact import Contact
from ...config.errors import BadInput, Unreachable
from ...config.settings import Settings
from ...config.site import Site
from ...config.variables import without_secrets
from ...ledger.projects import let_serve
from ...model.records import BlockRecord
from ...model.states import RequestedState
from ...queues.publisher import open_intake
from ...scheduler.log_cleanup import clean_logs, compact_ledger
from ...servers import files, service
from ...servers.requirements import Mode, external_servers
from ...servers.supervision.state import current_state
from ..hosting import server_job
from ..hosting.policy import live_blocks, release_blocks, serving_mode
from ..session import Notify, Purpose, Session


def up(settings: Settings, notify: Notify) -> Session:
    """Unless the servers have a batch job of their own, they run here, whatever `autostart` says."""
    session = Session(settings, Purpose.SUBMIT, notify, mode=Mode.LEDGER if settings.broker.site else Mode.LASTING)
    let_serve(session.store, session.project)
    session.editor.request_state(RequestedState.UP)
    session.wait_for_scheduler()
    session.with_retry(lambda: open_intake(session.store.contact))
    return session


def serving_session(settings: Settings, notify: Notify, *, lasting: bool = False) -> Session:
    """Returns a session for which both servers run, also where commands don't start them by themselves."""
    mode = Mode.LASTING if lasting and not settings.broker.site else serving_mode(settings)
    session = Session(settings, Purpose.SUBMIT, notify, mode=mode)
    if mode is Mode.LEDGER:
        session.wait_for_scheduler()
        session.store.use(session.hosting.connect())
    return session


def down(settings: Settings, notify: Notify) -> list[BlockRecord]:
    """Stops pilotq, and returns the blocks whose end could not be confirmed. Their agents leave by themselves."""
    left: list[BlockRecord] = []
    sites: dict[str, Site] = {}
    # After an unclean stop the servers are needed once more, to release the blocks that outlived them.
    if service.running(settings) or service.processes(settings.home) or _may_have_blocks(settings):
        try:
            session = Session(settings, Purpose.STOP, notify, mode=Mode.LEDGER, schedule=False)
            sites = session.reader.all_sites()
            left = release_blocks(session.reader, functools.partial(_keep_scheduler, session))
            session.editor.finish_deferred_steps()
            clean_logs(session.store, settings.home, notify)
            compact_ledger(session.store, settings.home)
            session.close()
        except (Unreachable, BadInput) as error:
            if external_servers(settings) and not service.processes(settings.home):
                raise
            notify(f"no block could be released, because {error}")
    jobs = list(server_job.recorded(settings.home))
    started = [job for job in jobs if job.has_started]
    for job in jobs:
        if job not in started:
            job.cancel()
    service.shut_down(settings)
    for job in jobs:
        job.await_end(notify)
    for site in sites.values():
        if site.ssh:
            from ...remote.ssh.runner import logout

            logout(site, settings.home)
    return left


def run_scheduler(settings: Settings, notify: Notify) -> int:
    from ...scheduler.service import Service

    session = Session(settings, Purpose.SUBMIT, notify, schedule=False, mode=Mode.LASTING)
    let_serve(session.store, session.project)
    contact = for_nodes = session.store.contact
    files.make_home(settings.home)
    if not session.external_servers:
        for_nodes = Contact.read(files.nodes_contact_path(settings.home))
    for name in os.environ.keys() - without_secrets(os.environ).keys():
        del os.environ[name]  # Blocks inherit this environment, so it must hold no secrets.
    with contextlib.closing(session):
        return Service(contact, for_nodes, settings.home, None).run()


def _may_have_blocks(settings: Settings) -> bool:
    """Blocks outlive an unclean stop, and servers that stopped with their batch job."""
    state = current_state(settings.home)
    return bool(state and (state.phase != "stopped" or state.in_allocation or state.temporary))


def _keep_scheduler(session: Session) -> None:
    """Only a scheduler can end blocks, so if none runs, one is started here for that."""

    def look() -> None:
        if not session.has_scheduler() and live_blocks(session.reader):
            session.hosting.mode = Mode.TEMPORARY
            session.hosting.start_scheduler(session.store)

    session.with_retry(look)
