"""The faults. Each is a function of the rig and a seeded generator, which returns once the fault itself is over.

Only those that call `striking` may make a job run again.
"""

import contextlib
import functools
import shutil
import signal
import subprocess
import time

import psutil

from pilotq.servers import service
from pilotq.servers.programs import append_log

from ..basics import wait_for
from . import errands
from .disk import filled
from .rig import BATCH_SITE, LEASE, LOGIN_NODE, SITES, patiently


def _send(process, number):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.send_signal(number)


def _gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@contextlib.contextmanager
def frozen(process):
    _send(process, signal.SIGSTOP)
    try:
        yield
    finally:
        _send(process, signal.SIGCONT)


def _a_while(random):
    """Shorter or longer than a lease."""
    time.sleep(random.choice((1, 2, LEASE + 2)))


def _end(part, number, rig, _random):
    _send(process := rig.part(part), number)
    wait_for(lambda: _gone(process), f"{part} to end", 120)


def _freeze(part, rig, random):
    with frozen(rig.part(part)):
        _a_while(random)


def _hang(part, rig, _random):
    """Nobody wakes it, so the supervisor must replace it."""
    with frozen(process := rig.part(part)):
        wait_for(lambda: _gone(process), f"the supervisor to end {part}", 120)


def _cut_power(rig, random):
    """The log has grown, but the last write has not reached the disk whole."""
    with frozen(rig.part("supervisor")):
        _end("redis", signal.SIGKILL, rig, None)
        with append_log.logs(append_log.folder(rig.servers.home))[-1].open("ab") as log:
            log.write(bytes(random.choice((1, 4096, 100_000))))


def _depose_scheduler(rig, _random):
    """A standby takes over from a frozen scheduler, which then wakes."""
    standby, old = rig.lab.start("scheduler", stderr=subprocess.DEVNULL), rig.part("scheduler")
    with frozen(old):
        wait_for(
            lambda: f"-{standby.pid}-" in (patiently(rig.reader.scheduler) or {}).get("id", ""), "the standby", 120
        )
    time.sleep(1)
    standby.terminate()
    standby.wait()


def _wipe_rabbitmq(rig, _random):
    with frozen(rig.part("supervisor")):
        _end("rabbitmq", signal.SIGKILL, rig, None)
        shutil.rmtree(rig.rabbitmq_folder / "data")


def _kill_login_node(rig, random):
    """The supervisors too, so it takes `pilotq up`."""
    pids = [pid for home in (rig.lab.home, rig.servers.home) for pid in service.processes(home).values()]
    for process in [psutil.Process(pid) for pid in pids]:
        _send(process, signal.SIGKILL)
    _a_while(random)
    over = time.monotonic()
    rig.start_servers()
    rig.lab.run("up")
    return over


def _signal_agent(kind, number, rig, random):
    agent = rig.busy_agent(random)
    with rig.striking(kind, lambda: [agent]):
        _send(agent, number)


def _freeze_agent(rig, random):
    agent = rig.busy_agent(random)
    with rig.striking("freeze agent", lambda: [agent]), frozen(agent):
        time.sleep(LEASE + random.choice((0, 1, 3)))


def _kill_block(rig, random):
    """As when a node dies: the agent, its watchdog and its jobs."""
    agent = rig.busy_agent(random)
    with rig.striking("kill block", lambda: [agent]), frozen(agent):
        for process in [*agent.children(recursive=True), agent]:
            _send(process, signal.SIGKILL)


def _signal_block(rig, random):
    """As a batch system ends a block: it signals the deepest processes first, and the agent a moment later."""
    agent, number = rig.busy_agent(random, BATCH_SITE), random.choice((signal.SIGTERM, signal.SIGKILL))
    with rig.striking("signal block", lambda: [agent]):
        for process in _named(agent, "sleep"):
            _send(process, number)
        time.sleep(0.01)
        _send(agent, number)


def _named(agent, name):
    found = []
    for process in agent.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] * (process.name() == name)
    return found


def _party(random):
    return random.choice([LOGIN_NODE, *SITES.values()])


def _cut(rig, random):
    for _ in range(5):
        rig.network.cut(_party(random))
        time.sleep(random.uniform(0, 0.4))


def _half_open(rig, random):
    rig.network.half_open(_party(random))


def _stall(address, rig, seconds):
    rig.network.stall(address)
    time.sleep(seconds)
    rig.network.resume(address)


def _stall_scheduler(rig, random):
    _stall(LOGIN_NODE, rig, random.choice((2, LEASE + 2)))


def _cut_off_site(rig, random):
    site = random.choice(list(SITES))
    with rig.striking("cut off site", lambda: rig.agents(site), aftermath=3):
        _stall(SITES[site], rig, LEASE + 2)


def _memory_alarm(rig, random):
    (wanted := rig.rabbitmq_folder / "alarm.wanted").touch()
    (rig.rabbitmq_folder / "alarm").touch()
    wait_for(lambda: not wanted.exists(), "the alarm", 120)
    _a_while(random)
    (rig.rabbitmq_folder / "alarm").unlink()


def _fill_disk(rig, random):
    """It holds both servers' data, the scheduler's home and the agents' logs. An agent that can't write leaves."""
    with rig.striking("fill disk", rig.agents), filled(rig.disk):
        time.sleep(random.choice((2, 4)))


def _skew_clocks(rig, random):
    """Until the next time, so agents also start with a wrong clock."""
    rig.skew_clocks(random.choice((-86400, -300, 300, 86400)))


def _steer(rig, random):
    """The newest wave is paused, changed and resumed. The first client that changes it is killed midway."""
    batch, lab = [one.name for one in rig.reader.batches() if one.name.startswith("wave")][-1], rig.lab
    lab.run(f"pause {batch}")
    client = lab.start(f"change {batch} --priority 1", stderr=subprocess.DEVNULL)
    wait_for(lambda: client.poll() is not None or rig.store.get("exists", f"submitting:{batch}"), "a lock", 60, 0.001)
    time.sleep(random.uniform(0, 0.03))
    client.kill()
    client.wait()
    lab.run(f"change {batch} --memory {random.randint(100, 300)}M --max-running {random.randint(4, 12)}", status=None)
    lab.run(f"resume {batch}")


FAULTS = {
    **{
        f"{verb} {part}": functools.partial(_end, part, number)
        for part in ("scheduler", "redis", "rabbitmq")
        for verb, number in (("kill", signal.SIGKILL), ("restart", signal.SIGTERM))
    },
    **{f"freeze {part}": functools.partial(_freeze, part) for part in ("scheduler", "redis", "rabbitmq")},
    **{f"hang {part}": functools.partial(_hang, part) for part in ("redis", "rabbitmq")},
    "zeros in the log": _cut_power,
    "depose scheduler": _depose_scheduler,
    "wipe rabbitmq": _wipe_rabbitmq,
    "kill login node": _kill_login_node,
    "kill agent": functools.partial(_signal_agent, "kill agent", signal.SIGKILL),
    "preempt agent": functools.partial(_signal_agent, "preempt agent", signal.SIGTERM),
    "freeze agent": _freeze_agent,
    "kill block": _kill_block,
    "signal block": _signal_block,
    "kill client": None,  # the trial does this as it submits
    "steer": _steer,
    "update a lingering job": lambda rig, _: rig.problems.extend(errands.update(rig.lab)),
    "cancel a lingering job": lambda rig, _: rig.problems.extend(errands.cancel(rig.lab)),
    "forget": lambda rig, _: rig.problems.extend(errands.forget(rig.lab)),
    "archive": lambda rig, _: rig.problems.extend(errands.archive(rig.lab)),
    "backup": lambda rig, _: rig.problems.extend(errands.backup(rig.lab, rig.servers)),
    "cut connections": _cut,
    "half-open connections": _half_open,
    "stall scheduler": _stall_scheduler,
    "cut off site": _cut_off_site,
    "memory alarm": _memory_alarm,
    "fill disk": _fill_disk,
    "skew clocks": _skew_clocks,
}
