"""Short ways to describe a site and its blocks, and to carry out a plan."""

from dataclasses import replace

from pilotq.config.site import Site
from pilotq.lrm.registry import effective
from pilotq.model.shape import Shape
from pilotq.model.stage import Runs, Stage
from pilotq.model.states import BlockState
from pilotq.scheduler.planning.model import BlockView, Demand
from pilotq.scheduler.planning.planner import plan_blocks


def cluster(name="cluster", **settings):
    site = Site(name, **{"lrm": "slurm", "cores_per_node": 8, "max_nodes": 1000} | settings)
    site = replace(site, stated=tuple(settings))
    return replace(site, traits=effective(Site(name, site.lrm)).traits)


def jobs(pending, running=0, *, waiting=0, run_time=None, age=0.0, stage="", after=(), **shape):
    runs = Runs(run_time, run_time or 0.0, age, 100 * bool(run_time), running, age)
    return Demand(Shape.of(**shape), pending, running, runs, waiting, stage=Stage(stage, after=after))


def queued(name, nodes, walltime=3600.0, submitted=0.0, **fields):
    return BlockView(name, nodes, walltime, BlockState.QUEUED, submitted, **fields)


def busy(name, nodes, cores, walltime=3600.0, started=0.0, state="running", **fields):
    return BlockView(name, nodes, walltime, BlockState(state), min(started, 0.0), started, cores, **fields)


def idle(name, nodes, since=0.0, **fields):
    return busy(name, nodes, 0, idle_since=since, **fields)


def sizes(plan):
    return [new.nodes for new in plan.submit]


def cores(plan, per_node=8):
    return [new.nodes * (new.part.cores if new.part else per_node) for new in plan.submit]


def actions(plan):
    found = {kind: getattr(plan, kind) for kind in ("submit", "cancel", "drain", "resume", "release", "give_back")}
    return {kind: value for kind, value in found.items() if value}


def words(plan):
    return "\n".join(map(str, plan.reasons))


def carried_out(plan, blocks, now):
    """The blocks just after the plan, while those that were told to go have not yet gone."""
    states = dict.fromkeys([*plan.cancel, *plan.release], "ending")
    states |= dict.fromkeys(plan.drain, "draining") | dict.fromkeys(plan.resume, "running")
    after = []
    for block in blocks:
        since = now if block.surplus_since is None else block.surplus_since
        since = since if block.id in plan.surplus else None
        after.append(replace(block, state=BlockState(states.get(block.id, block.state)), surplus_since=since))
    for new in plan.submit:
        kept = {"resplit": new.resplit, "part": new.part, "basis": new.basis}
        after.append(queued(f"{now:g}-{len(after)}", new.nodes, new.walltime, now, **kept))
    return after


def asked_for(site, demand):
    """The blocks of a site that had none."""
    return carried_out(plan_blocks(site, demand, [], 0.0), [], 0.0)
