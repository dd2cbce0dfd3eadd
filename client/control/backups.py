"""Implements `backup` and `restore`."""

from pathlib import Path

from ...config.errors import BadInput
from ...config.settings import Settings
from ...servers import backup, files, other_host, service
from ...servers.requirements import Mode, external_servers
from ...servers.supervision.state import current_state
from ..session import Notify, Purpose, Session


def back_up(settings: Settings, path: Path, notify: Notify) -> None:
    _refuse_external(settings)
    backup.back_up(settings.home, path)
    for site in settings.sites.values():
        if site.ssh or not Path(site.workdir).is_relative_to(settings.home / "sites"):
            notify(f"the output of the jobs at {site.name} is not in the file; it stays in {site.workdir}/logs")


def restore(settings: Settings, path: Path, notify: Notify) -> None:
    _refuse_external(settings)
    home = settings.home
    if service.running(settings) or service.processes(home):
        raise BadInput(f"pilotq is running from {home}; run `pilotq down` first, or set $PILOTQ_HOME to a new folder")
    if (state := current_state(home)) and state.host.is_other and state.phase != "stopped":
        other_host.check_gone(home, state)
    if earlier := backup.restore(home, path):
        notify(f"what was there before is now in {earlier}")
    files.make_home(home)
    session = Session(settings, Purpose.LOOK, notify, schedule=False, mode=Mode.LEDGER)
    # Blocks that were submitted after the backup have taken the next names.
    session.store.command("HDEL", "serials", "tag")
    notify(f"restored {', '.join(batch.name for batch in session.reader.batches()) or 'no batch'}")


def _refuse_external(settings: Settings) -> None:
    if external_servers(settings):
        raise BadInput(
            "the settings name your own Redis, whose files pilotq can't reach; back it up with `redis-cli --rdb FILE`, "
            "and copy each site's workdir"
        )
