"""The detached process that keeps Redis, RabbitMQ and the scheduler up, until all is idle or it is told to stop."""

import contextlib
import logging
import os
import signal
import sys
import time
from pathlib import Path

from ...config.errors import BadInput
from .. import files, listening
from ..identity import Identity
from ..process_limits import describe_limits
from ..programs import append_log, install, probe, rabbitmq_server, redis_server
from . import stopping
from .child import Child
from .hangs import HangDetector
from .holders import holders
from .process import Process, this_host
from .state import SERVERS, Request, State, Watch, numbers, read_state, request_path, state_path

log = logging.getLogger(__name__)

# A command that has found the servers gets this many seconds to reach the scheduler before an idle shutdown.
IDLE_GRACE = 10.0
_TICK, _BUSY_TICK = 0.5, 0.05
_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
_SIGNALS = {signal.SIGCHLD, signal.SIGUSR1, signal.SIGHUP, *_STOP_SIGNALS}
_TITLES = {"redis": "Redis", "rabbitmq": "RabbitMQ"}


class Replaced(Exception):
    """A later supervisor has taken over, because this one's heartbeat had stopped."""


class Supervisor:
    def __init__(self, home: Path, state: State, request: Request) -> None:
        self.home, self.state, self.request = home, state, request
        self.folder = files.servers_folder(home)
        self.identity = None if request.external_servers else Identity.read(home)
        self.all_servers = [Child(home, name, state.children.get(name)) for name in SERVERS if self.identity]
        self.hang_detectors = {name: HangDetector(self.folder / name) for name in SERVERS}
        self.scheduler = Child(home, "scheduler", state.children.get("scheduler"))
        self.asked = Watch(home, "asked")
        self.addresses: dict[str, str | None] = {}
        self.has_served = bool(state.children)
        self.done = False
        self.last_beat = 0.0

    @property
    def servers(self) -> list[Child]:
        return self.all_servers[:1] if self.request.ledger_only else self.all_servers

    def run(self) -> None:
        try:
            while not self.done:
                try:
                    self.step()
                except (OSError, BadInput) as error:  # The disk may be full, or the file server down.
                    self.fail(f"the supervisor in {self.home} can't go on: {error}")
                    time.sleep(_TICK)
                caught = signal.sigtimedwait(_SIGNALS, _TICK if self.state.phase == "up" else _BUSY_TICK)
                self.done |= caught is not None and caught.si_signo in _STOP_SIGNALS
            self.stop()
        except Replaced:
            # Nothing may be written any more, and the scheduler's blocks now belong to its successor.
            log.warning("another supervisor has taken over, or the home is gone; ending what ran here")
            stopping.stop(self.processes(), force=True)

    def step(self) -> None:
        self.beat()
        if files.read(self.folder / "stop").strip() == str(self.state.number):
            self.done = True
            return
        self.asked.still_for()
        self.request = Request.read(self.home) or self.request
        if self.request.temporary and self.nobody_holds():
            self.done = True
            return
        if self.state.unfenced:
            for name in SERVERS:
                files.fence(self.folder / name, self.beat)
            self.state.unfenced = False
        self.keep_servers()
        ready = all(server.answers for server in self.servers)
        if ready:
            self.publish_contacts()
            self.state.listen, self.state.is_damaged, self.has_served = self.request.listen, False, True
            self.state.temporary, self.state.ledger_only = self.request.temporary, self.request.ledger_only
        self.keep_scheduler(ready)
        if not self.done:
            self.state.phase = "up" if ready else "starting"
            self.save()
        for name in ("supervisor", "scheduler", *SERVERS):
            files.trim_log(files.log_path(self.home, name))

    def beat(self) -> None:
        if time.monotonic() - self.last_beat >= _TICK / 2:
            if numbers(self.home)[-1:] != [self.state.number]:
                raise Replaced
            files.stamp(self.folder / "heartbeat")
            self.last_beat = time.monotonic()

    def keep_servers(self) -> None:
        bound = listening.to_bind(self.resolved())
        has_new_ports, self.state.ports = self.state.ports != self.request.ports, self.request.ports
        running = {server.name: server.process for server in self.servers if server.process}
        outdated = {name: one for name, one in running.items() if has_new_ports or self.state.bound.get(name) != bound}
        if outdated:
            log.info("restarting the servers to listen on %s", ", ".join(bound))
            self.state.phase = "starting"
            self.save()
            stopping.stop(outdated, self.beat)
        for server in self.servers:
            if (status := server.reap()) is not None:
                self.server_ended(server, status, expected=server.name in outdated)
            if server.due and not self.done:
                self.start_server(server, bound)
        for server in self.servers:
            if server.process and not server.answers:
                self.try_server(server, server.process, bound)
            if server.process:
                self.end_if_hung(server, server.process, bound)

    def end_if_hung(self, server: Child, process: Process, bound: list[str]) -> None:
        assert self.identity
        contact = self.identity.local_contact(self.home.name, bound)
        detector = self.hang_detectors[server.name]
        if detector.hangs(process, lambda: probe.is_alive(server.name, contact), is_starting=not server.answers):
            log.warning("%s hangs, although its disk answers; killing it", server.name)
            server.has_hung = True
            stopping.stop({server.name: process}, self.beat, force=True)

    def resolved(self) -> list[str]:
        for name in self.request.listen:
            if name not in self.addresses:
                try:
                    self.addresses[name] = listening.resolve(name)
                except BadInput as error:  # Another host asked for this name. The other addresses are still usable.
                    log.warning("%s", error)
                    self.addresses[name] = None
        return [address for name in self.request.listen if (address := self.addresses[name])]

    def start_server(self, server: Child, bound: list[str]) -> None:
        assert self.identity
        folder, program = self.folder / server.name, self.request.programs[server.name]
        try:
            with contextlib.ExitStack() as stack:
                locks = []
                if server.name == "redis":
                    if (lock := files.lock(redis_server.lock_path(self.home))) is None:
                        raise OSError(f"another Redis still works on the files in {folder}")
                    stack.callback(os.close, lock)
                    locks.append(lock)
                files.finish_fence(folder)
                folder.mkdir(exist_ok=True)
                for name in (name for name in SERVERS if name == server.name or name not in self.identity.ports):
                    self.identity.choose_ports(name, bound, self.request.ports)
                self.identity.write(self.home)
                if server.name == "redis":
                    if copy := append_log.drop_zeros_at_the_end(self.home):
                        log.warning("Redis's log ended in zeros, as after a power cut; its copy is in %s", copy)
                    argv, env = redis_server.prepare(folder, program, self.identity, bound), {}
                else:
                    files.check_room(self.home)  # On a full disk, RabbitMQ may stall halfway through its start.
                    argv = rabbitmq_server.prepare(folder, program, self.identity, bound)
                    env = rabbitmq_server.environment(self.request.path, len(os.sched_getaffinity(0)))
                env |= install.environment(program)
                if libraries := os.environ.get("LD_LIBRARY_PATH"):  # Servers from a cluster's modules need this.
                    env["LD_LIBRARY_PATH"] = libraries
                self.state.bound[server.name] = bound
                server.start(argv, env, folder, lambda process: self.record(server, process), keep_open=locks)
            log.info("started %s", server.name)
        except OSError as error:
            server.back_off()
            server.failed_starts += 1
            if server.failed_starts % 3 == 0:
                self.fail(f"{_TITLES[server.name]} could not be started: {error}{describe_limits(error)}")

    def try_server(self, server: Child, process: Process, bound: list[str]) -> None:
        assert self.identity
        contacts = [self.identity.local_contact(self.home.name, bound)]
        if bound:  # RabbitMQ opens its TLS port a while after the plain one.
            contacts.append(self.identity.tls_contact(self.home.name, listening.LOOPBACK))
        answers = probe.redis_answers if server.name == "redis" else probe.rabbitmq_answers
        try:
            server.answers = all(map(answers, contacts))
        except probe.Refused:
            log.warning("RabbitMQ's data lacks the account; setting the data aside")
            stopping.stop({server.name: process}, self.beat, force=True)
            rabbitmq_server.set_data_aside(self.folder / server.name)
        if server.answers:
            server.failed_starts = 0

    def server_ended(self, server: Child, status: int, expected: bool) -> None:
        has_failed = server.has_hung or status not in (-signal.SIGKILL, -signal.SIGTERM)
        failed_to_start = has_failed and not (server.answers or expected)
        server.answers = server.has_hung = False
        if not expected:
            log.warning("%s ended with status %d", server.name, status)
            server.back_off()
        if not failed_to_start:
            return
        # The first failure may be a race for a port. The second may be data that this RabbitMQ can't open.
        # If it fails on fresh data too, the data was not the cause.
        server.failed_starts += 1
        folder = self.folder / server.name
        if server.failed_starts % 3 == 2 and server.name == "rabbitmq":
            log.warning("setting RabbitMQ's data aside")
            rabbitmq_server.set_data_aside(folder)
        elif server.failed_starts % 3 == 0:
            if server.name == "rabbitmq":
                rabbitmq_server.put_data_back(folder)
            lines = files.last_lines(path := files.log_path(self.home, server.name))
            if server.name == "redis" and (
                append_log.is_called_damaged(lines) or append_log.crashed_on_snapshot(files.read(path))
            ):
                self.state.is_damaged = True
                self.fail(f"Redis's log in {folder} is damaged. `pilotq repair` keeps a copy and recovers what it can")
            else:
                self.fail(
                    f"{_TITLES[server.name]} ended with status {status} while starting{describe_limits()}. {lines}"
                )

    def publish_contacts(self) -> None:
        local = nodes = self.request.external_servers
        if self.identity:
            addresses = self.resolved()
            local = nodes = self.identity.local_contact(self.home.name, addresses).dumps()
            if addresses:
                host = listening.advertised(addresses, self.state.host.name)
                nodes = self.identity.tls_contact(self.home.name, host).dumps()
        moved = files.read(files.contact_path(self.home)) not in ("", local)
        files.write(files.nodes_contact_path(self.home), nodes)
        files.write(files.contact_path(self.home), local)
        if moved and self.scheduler.process:
            # The scheduler has the old addresses. SIGKILL makes it leave its blocks for the next one to adopt.
            self.scheduler.process.send(signal.SIGKILL)

    def keep_scheduler(self, servers_ready: bool) -> None:
        scheduler, request = self.scheduler, self.request
        if (status := scheduler.reap()) is not None:
            log.info("the scheduler ended with status %d", status)
            has_crashed = status > 0 and not scheduler.was_steady
            self.state.scheduler_crashes = self.state.scheduler_crashes + 1 if has_crashed else 0
            scheduler.back_off()
            if status == 0 and self.nobody_arrived():
                self.done = True
                return
        if request.scheduler and scheduler.due and servers_ready:
            try:
                scheduler.start(
                    request.scheduler, request.env, self.home, lambda p: self.record(scheduler, p), request.umask
                )
            except OSError as error:
                scheduler.back_off()
                self.fail(f"the scheduler could not be started: {error}")
        if scheduler.process:
            self.state.keeps_scheduler, self.state.in_allocation = True, request.in_allocation

    def nobody_holds(self) -> bool:
        """A command takes its hold and then reads the phase, as in `nobody_arrived`."""
        if holders(self.home, ledger_only=self.request.ledger_only):
            return False
        self.state.phase = "stopping"
        self.save()
        return not holders(self.home, ledger_only=self.request.ledger_only)

    def nobody_arrived(self) -> bool:
        """Checks that no command has asked for the servers recently.

        A command stamps `asked` and then reads the phase. This does the reverse, so one of them always sees the other.
        """
        self.state.phase = "stopping"
        self.save()
        return self.asked.still_for() >= IDLE_GRACE

    def fail(self, message: str) -> None:
        """Reports an error to waiting commands. Servers that were once up are retried for ever, as jobs may run."""
        for password in self.identity.passwords.values() if self.identity else ():
            message = message.replace(password, "***")
        if message != self.state.error:
            log.error("%s", message)
        self.state.error, self.state.failures = message, self.state.failures + 1
        if not self.has_served:
            self.done, self.state.phase = True, "stopping"
        with contextlib.suppress(OSError):
            self.save()

    def stop(self) -> None:
        log.info("stopping")
        self.state.phase = "stopping"
        with contextlib.suppress(OSError):
            self.save()
        # RabbitMQ ignores SIGTERM early in its start, and servers that have never served have nothing to save.
        stopping.stop(self.processes(), self.beat, force=not self.has_served)
        for child in (self.scheduler, *self.servers):
            child.reap()
        self.state.phase = "stopped"
        with contextlib.suppress(OSError):
            request_path(self.home).unlink(missing_ok=True)  # The request holds the caller's environment.
            self.save()

    def processes(self) -> dict[str, Process]:
        return {child.name: child.process for child in (self.scheduler, *self.servers) if child.process}

    def record(self, child: Child, process: Process) -> None:
        child.process = process
        with contextlib.suppress(OSError):
            self.save()

    def save(self) -> None:
        self.state.children = self.processes()
        self.state.write(self.home)


def take_over(home: Path, number: int) -> Supervisor | None:
    """Becomes supervisor `number` and adopts the previous one's processes. Returns None if another was quicker."""
    request = Request.read(home)
    if request is None or numbers(home)[-1:] >= [number]:
        return None
    state = State(number, this_host(), Process.of(os.getpid()), request.external_servers, home=str(home))
    state.temporary, state.ledger_only, state.ports = request.temporary, request.ledger_only, request.ports
    if previous := read_state(home, number - 1):
        state.children = {name: process for name, process in previous.living().items() if name != "supervisor"}
        state.bound, state.in_allocation = previous.bound, previous.in_allocation
        state.unfenced = previous.unfenced or (previous.host.is_other and previous.phase != "stopped")
    try:
        state.write(home, exclusive=True)
    except FileExistsError:
        return None
    for older in filter(None, (read_state(home, n) for n in numbers(home) if n < number)):
        if older.host.is_this_boot:
            stopping.stop({n: p for n, p in older.children.items() if p not in state.children.values()}, force=True)
        # Another host's record stays while it names processes, so that they can be ended from there.
        if not (older.host.is_other and older.children):
            state_path(home, older.number).unlink(missing_ok=True)
    return Supervisor(home, state, request)


def main(home: Path, number: int) -> None:
    """Forks the supervisor, so that it is detached. The parent exits once the supervisor has recorded itself."""
    logging.basicConfig(level=logging.INFO, format=f"%(asctime)s {this_host().name} %(message)s")
    os.chdir(home)
    os.umask(0o077)
    for caught in _SIGNALS:
        signal.signal(caught, signal.SIG_DFL)  # The caller may have ignored them, and children would inherit that.
    signal.pthread_sigmask(signal.SIG_SETMASK, _SIGNALS)
    waiting, on_record = os.pipe()
    if os.fork():
        os.close(on_record)
        os._exit(0 if os.read(waiting, 1) else 1)
    supervisor = take_over(home, number)
    with contextlib.suppress(BrokenPipeError):
        os.write(on_record, b".")
    if supervisor:
        supervisor.run()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
