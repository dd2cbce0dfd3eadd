"""The small processes that start an agent's jobs. This file is run as a script, and imports nothing of pilotq.

The agent starts one *watchdog*, which forks a *spawner* for each job that runs at the same time. A spawner starts a
job, adopts the processes that the job detaches, and reports when all of them have ended. Then it takes the next job.
The watchdog kills everything when the agent ends, however that happens.

The agent does not start jobs itself, for three reasons. It could not tell whose a detached process is. The kernel
counts a parent's size into its child's peak memory. And a start that hangs on a file system would stop the agent.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import ctypes
import marshal
import os
import resource
import sys
import time

CHANNEL = 3  # This is the watchdog's or a spawner's socket, and the number that a passed descriptor gets in a job.
# A spawner's messages start with one of these.
READY, SIGNALLED, NOT_STARTED, EXITED, ENDED = range(5)
STOP_SIGNALS = (_signal.SIGTERM, _signal.SIGINT, _signal.SIGHUP, _signal.SIGQUIT, _signal.SIGUSR1, _signal.SIGUSR2)

_IGNORED_BY_PYTHON = (_signal.SIGPIPE, _signal.SIGXFSZ)
_PR_SET_CHILD_SUBREAPER = 36
_KILLING_SECONDS = 5.0
_prctl = ctypes.CDLL(None).prctl

Programs = list[tuple[bytes, list[bytes]]]  # Each program, with its arguments, is tried if the one before it fails.
Limits = list[tuple[int, int, int]]  # Each has a resource's number, and its soft and hard limit.
Redirects = list[tuple[int, bytes | None, int]]  # Each has a descriptor, a path and flags. None stands for stdout.


def frame(*fields: object) -> bytes:
    data = marshal.dumps(fields)  # type: ignore[arg-type]
    return len(data).to_bytes(4) + data


def frame_size(data: bytes) -> int:
    """Returns the size of the frame that the data starts with. It exceeds the data's size until the frame is whole."""
    return 4 + int.from_bytes(data[:4])


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_descendants() -> None:
    """Parents die first, so no shell goes on to its next command. The caller must have called `adopt_orphans`."""
    deadline = time.monotonic() + _KILLING_SECONDS
    while time.monotonic() < deadline:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return
        for name in filter(str.isdecimal, os.listdir("/proc")):
            try:
                with open(f"/proc/{name}/stat", "rb") as file:
                    if file.read().rpartition(b")")[2].split()[1:2] == [b"%d" % os.getpid()]:
                        os.kill(int(name), _signal.SIGKILL)
            except OSError:
                continue
        time.sleep(0.001)


class _Spawner:
    def __init__(self, channel: _socket.socket, stdout: int, stderr: int) -> None:
        self._channel, self._outputs = channel, {1: stdout, 2: stderr}
        self._cpus = self._own_cpus = tuple(os.sched_getaffinity(0))

    def serve(self) -> None:
        adopt_orphans()
        for number in STOP_SIGNALS:
            _signal.signal(number, lambda number, _: self._send(SIGNALLED, number))
        self._send(READY, os.getpid())
        while True:
            data, passed = _receive(self._channel)
            while len(data) < frame_size(data):
                data += _receive(self._channel)[0]
            opened = {CHANNEL: passed[0]} if passed else {}
            try:
                pid = self._start(opened, *marshal.loads(data[4:]))
            except OSError as error:
                self._send(NOT_STARTED, error.strerror, error.filename)
                continue
            finally:
                for descriptor in opened.values():
                    os.close(descriptor)
            self._wait(pid)

    def _start(
        self,
        opened: dict[int, int],
        programs: Programs,
        env: dict[bytes, bytes],
        folder: bytes,
        redirects: Redirects,
        umask: int,
        cpus: tuple[int, ...],
        limits: Limits,
        niceness: int,
    ) -> int:
        os.umask(umask)
        os.chdir(folder)
        self._pin(cpus or self._own_cpus)
        for number, path, flags in redirects:
            opened[number] = os.dup(opened[1]) if path is None else _open(path, flags)
        for descriptor in self._outputs.values():
            os.set_blocking(descriptor, True)  # The pipes outlast a job, which may have changed this.
        files = self._outputs | opened
        if limits or niceness:
            return _fork(programs, env, files, limits, niceness)
        actions = [(os.POSIX_SPAWN_DUP2, source, target) for target, source in files.items()]

        def spawn(program: bytes, argv: list[bytes]) -> int:
            return os.posix_spawn(program, argv, env, file_actions=actions, setpgroup=0, setsigdef=_IGNORED_BY_PYTHON)

        try:
            return spawn(*programs[0])
        except OSError:
            return spawn(*programs[-1])

    def _pin(self, cpus: tuple[int, ...]) -> None:
        if cpus != self._cpus:
            try:
                os.sched_setaffinity(0, cpus)
            except OSError:  # The submitter's CPUs are not allowed here.
                os.sched_setaffinity(0, self._own_cpus)
            self._cpus = cpus

    def _wait(self, leader: int) -> None:
        """Reaps the job's processes. If some outlive the first one, the agent is told, and stops them."""
        status, cpu_time, max_rss, options = 0, 0.0, 0, 0
        while True:
            try:
                pid, result, usage = os.wait4(-1, options)
            except ChildProcessError:
                self._send(ENDED, status, cpu_time, max_rss << 10)
                return
            if not pid:
                self._send(EXITED, status)
                options = 0
                continue
            cpu_time, max_rss = cpu_time + usage.ru_utime + usage.ru_stime, max(max_rss, usage.ru_maxrss)
            if pid == leader:
                status, options, leader = os.waitstatus_to_exitcode(result), os.WNOHANG, 0

    def _send(self, *fields: object) -> None:
        self._channel.sendall(frame(*fields))


def _open(path: bytes, flags: int) -> int:
    if flags & os.O_CREAT:
        os.makedirs(os.path.dirname(path) or b".", exist_ok=True)
    descriptor = os.open(path, flags | os.O_NONBLOCK, 0o666)  # Opening a named pipe must not wait for its other end.
    os.set_blocking(descriptor, True)
    return descriptor


def _fork(programs: Programs, env: dict[bytes, bytes], files: dict[int, int], limits: Limits, niceness: int) -> int:
    """This is slower than posix_spawn, which can't set limits. The spawner itself must not run under them."""
    _signal.pthread_sigmask(_signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        if pid := os.fork():
            return pid
        try:
            os.setpgid(0, 0)
            for target, source in files.items():
                os.dup2(source, target)
            for number in (*STOP_SIGNALS, *_IGNORED_BY_PYTHON):
                _signal.signal(number, _signal.SIG_DFL)
            _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
            os.nice(niceness)
            for number, soft, hard in limits:
                resource.setrlimit(number, (soft, hard))
            try:
                os.execve(*programs[0], env)
            except OSError:
                os.execve(*programs[-1], env)
        except (OSError, ValueError, MemoryError) as error:
            os.write(2, f"pilotq: the job could not be started: {error}\n".encode(errors="replace"))
        finally:
            os._exit(126)
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())


def _receive(channel: _socket.socket, size: int = 1 << 16) -> tuple[bytes, list[int]]:
    """Returns data, and the descriptors that came with it. Raises ConnectionError once the agent is gone."""
    data, extras, _, _ = channel.recvmsg(size, _socket.CMSG_SPACE(12), _socket.MSG_CMSG_CLOEXEC)
    if not data:
        raise ConnectionError
    return data, [*memoryview(extras[0][2]).cast("i")] if extras else []


def _become_spawner(channel: _socket.socket, own_channel: int, stdout: int, stderr: int) -> None:
    try:
        os.dup2(own_channel, CHANNEL, inheritable=False)
        os.close(own_channel)
        _Spawner(channel, stdout, stderr).serve()
    except ConnectionError:
        pass
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def _watch(scratch: str) -> None:
    # Jobs must inherit neither the launcher's descriptors, nor the signals that it blocks or ignores.
    os.closerange(CHANNEL + 1, 1 << 20)
    for number in _signal.valid_signals() - {_signal.SIGKILL, _signal.SIGSTOP, *_IGNORED_BY_PYTHON}:
        _signal.signal(number, (lambda *_: None) if number in STOP_SIGNALS else _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
    adopt_orphans()
    channel = _socket.socket(fileno=CHANNEL)
    try:
        while True:
            descriptors = _receive(channel, 1)[1]
            if not os.fork():
                _become_spawner(channel, *descriptors)
            for descriptor in descriptors:
                os.close(descriptor)
    except ConnectionError:
        pass
    finally:
        kill_descendants()
        if os.path.exists(scratch):
            import shutil

            shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    _watch(sys.argv[2])
