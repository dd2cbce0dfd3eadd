"""The steps of the planner that end the blocks, and give back the nodes, that the jobs don't need."""

from collections import Counter
from collections.abc import Sequence

from ....model.reasons import Reason
from ....model.states import BlockState
from ..model import Plan
from ..reasons import Planned
from ..situation import Situation
from ..sizing.parts import has_room_for
from ..supply import Supply

_LAST_SECONDS = 2.0  # A script that submits again at once finds its blocks still there.
_PATIENCE = 2.0


def cancel_unneeded(situation: Situation) -> Plan | None:
    """Cancels the queued blocks that no job would use."""
    queued = [one for one in situation.supplies if not one.started and one.block.id not in situation.added]
    if not queued:
        return None
    if not situation.loads:
        return situation.ending({supply.block.id: Planned.NO_JOB_LEFT() for supply in queued})
    used = queued_nodes_used(situation)
    unused = [supply for supply in queued if not used[supply.block.id]]
    due = {
        one.block.id: Planned.SURPLUS(seconds=_surplus_for(situation, one))
        for one in unused
        if has_waited(situation, one)
    }
    return Plan(surplus=frozenset(supply.block.id for supply in unused)).then(situation.ending(due))


def end_useless(situation: Situation) -> Plan | None:
    """Ends the blocks that no pending job fits, while a limit keeps out those that the jobs need."""
    site, room, pending = situation.site, situation.room, [load for load in situation.loads if load.pending]
    if all(room.blocks and has_room_for(site, load, room.nodes) for load, _ in situation.shortfall if load.pending):
        return None
    setting = "max_nodes" if room.blocks else "max_blocks"
    why = Planned.USELESS(setting=setting, limit=getattr(site, setting))
    wanting = [*pending, *(load for load, _ in situation.shortfall)]
    return situation.ending({one.block.id: why for one in situation.supplies if not any(map(one.fits, wanting))})


def release_idle(situation: Situation) -> Plan | None:
    """Releases the idle blocks that the work in sight does not need."""
    idle = {
        supply.block.id: seconds
        for supply in situation.supplies
        if supply.idle and (seconds := situation.now - (supply.block.idle_since or 0.0)) >= _linger(situation)
    }
    if not idle:
        return None
    now, soon = _started_nodes_used(situation)
    unused = (
        name for name, seconds in idle.items() if not now[name] and (not soon[name] or _overdue(situation, seconds))
    )
    return situation.ending({name: _why_idle(situation, idle[name]) for name in unused})


def give_back_nodes(situation: Situation) -> Plan | None:
    """Gives back the idle nodes of blocks that go on."""
    linger, site = _linger(situation), situation.site
    idle = {
        supply: nodes
        for supply in situation.in_states(BlockState.RUNNING, BlockState.DRAINING)
        if (
            nodes := {
                node: situation.now - since
                for node, since in supply.block.idle_nodes
                if situation.now - since >= linger
            }
        )
    }
    if not idle or site.node_granularity > 1:
        return None
    if site.traits.renumbers_nodes and any(load.shape.nodes > 1 for load in situation.loads):
        return None
    (now, soon), spare = _started_nodes_used(situation), {}
    for supply, nodes in idle.items():
        name = supply.block.id
        needed = max(now[name], 0 if _overdue(situation, min(nodes.values())) else soon[name], 1)
        if count := max(supply.nodes - needed, 0):
            spare[name] = tuple(nodes)[:count]
    return Plan(give_back=spare)


def queued_nodes_used(situation: Situation) -> Counter[str]:
    """Returns the nodes of each block that jobs would use. It counts generously, or blocks would come and go."""
    outlook = situation.outlook
    targets = {load: min(2 * jobs, load.active) for load, jobs in outlook.targets.items()}
    used = situation.placed(targets, notice=situation.notice).nodes_used
    for load in situation.loads:
        if load.pending and (supply := situation.first_fit(load)):
            used[supply.block.id] = max(used[supply.block.id], load.shape.nodes)
    for phase in outlook.likely_phases(outlook.horizon) + outlook.sure_phases(outlook.wait):
        used |= situation.placed_in(phase).nodes_used
    return used


def has_waited(situation: Situation, supply: Supply) -> bool:
    """Says whether a queued block has been surplus for long enough. Its place in the queue is lost with it."""
    patience = situation.site.idle_timeout / 8 if situation.outlook.is_idle_time_given else _PATIENCE
    return _surplus_for(situation, supply) >= patience


def _surplus_for(situation: Situation, supply: Supply) -> float:
    return 0.0 if supply.block.surplus_since is None else situation.now - supply.block.surplus_since


def _started_nodes_used(situation: Situation) -> tuple[Counter[str], Counter[str]]:
    """Returns the nodes of each running block that jobs use now, and those that waiting jobs soon will."""
    outlook, soon = situation.outlook, Counter[str]()
    started: Sequence[Supply] = [supply for supply in situation.supplies if supply.started]
    for phase in outlook.likely_phases(outlook.horizon):
        soon |= situation.placed_in(phase, started).nodes_used
    everything = {load: load.active for load in situation.loads}
    now = situation.placed(everything, started).nodes_used
    return now | situation.placed(everything, started, situation.notice).nodes_used if situation.notice else now, soon


def _linger(situation: Situation) -> float:
    """Returns how long a node that no job in sight needs is kept."""
    outlook = situation.outlook
    if outlook.is_idle_time_given or outlook.conditions.attached:
        return outlook.keep_for
    return 0.0 if situation.loads else _LAST_SECONDS


def _overdue(situation: Situation, idle: float) -> bool:
    """Says whether the jobs that a node has been kept for are so late that the forecast was wrong."""
    return idle >= situation.outlook.horizon * (1 if situation.outlook.is_idle_time_given else 3)


def _why_idle(situation: Situation, idle: float) -> Reason:
    if situation.outlook.is_idle_time_given:
        return Planned.IDLE_TIMEOUT(idle=idle, timeout=situation.site.idle_timeout)
    return Planned.NOT_NEEDED(idle=idle) if situation.loads else Planned.NO_JOB_LEFT()
