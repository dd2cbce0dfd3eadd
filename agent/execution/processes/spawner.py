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

CHANNEL = 3  # This is the watchdog's or a spawner's socket to the agent.
PASSED = 3  # A descriptor that the agent passes for a job gets this number there.
# A spawner's messages start with one of these.
READY, SIGNALLED, NOT_STARTED, EXITED, ENDED = range(5)
STOP_SIGNALS = (_signal.SIGTERM, _signal.SIGINT, _signal.SIGHUP, _signal.SIGQUIT, _signal.SIGUSR1, _signal.SIGUSR2)

RESULT_BYTES = 64 * 1024

_POSIX_SPAWN_SETPGROUP = 2
_PR_SET_CHILD_SUBREAPER = 36
_KILLING_SECONDS = 5.0
_SEARCHED_BYTES = 32 << 20
_libc = ctypes.CDLL(None, use_errno=True)

Strings = ctypes.Array[ctypes.c_char_p]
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
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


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
    """Its own stdout and stderr are the pipes to the agent, so a job inherits them."""

    def __init__(self, channel: _socket.socket) -> None:
        self._channel = channel
        self._cpus = self._own_cpus = tuple(os.sched_getaffinity(0))
        self._environment, self._result_path = _strings([]), b""
        self._scratch: list[bytes] = []
        self._searched: tuple[int, int, list[bytes]] | None = None  # This has a file, a place in it, and texts.
        self._in_own_group = ctypes.create_string_buffer(1024)  # This is larger than any posix_spawnattr_t.
        _libc.posix_spawnattr_init(self._in_own_group)
        _libc.posix_spawnattr_setflags(self._in_own_group, _POSIX_SPAWN_SETPGROUP)

    def serve(self) -> None:
        adopt_orphans()
        for number in STOP_SIGNALS:
            _signal.signal(number, lambda number, _: self._send(SIGNALLED, number))
        self._send(READY, os.getpid())
        while True:
            data, passed = _receive(self._channel)
            while len(data) < frame_size(data):
                data += _receive(self._channel)[0]
            opened = {PASSED: passed[0]} if passed else {}
            try:
                pid = self._start(opened, *marshal.loads(data[4:]))
            except OSError as error:
                self._tidy()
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
        variables: list[bytes] | None,
        identity: list[bytes],
        folder: bytes,
        redirects: Redirects,
        scratch: list[bytes],
        signs: list[bytes],
        umask: int,
        cpus: tuple[int, ...],
        limits: Limits,
        niceness: int,
    ) -> int:
        """If `variables` is None, they are those of the previous job.

        `identity` holds the ones that always change. The last of them names the file for the job's result.
        The `scratch` folders last as long as the job. Its file for stderr is searched for the `signs` at its end.
        """
        if variables is not None:
            self._environment = _strings([*identity, *variables])
        self._environment[: len(identity)] = [*identity]
        self._result_path = identity[-1].partition(b"=")[2]
        os.umask(umask)
        os.chdir(folder)
        self._pin(cpus or self._own_cpus)
        for number, path, flags in redirects:
            opened[number] = os.dup(opened[1]) if path is None else _open(path, flags)
        self._scratch = scratch
        for path in scratch:
            os.makedirs(path, 0o700, exist_ok=True)
        if signs and 2 in opened:
            self._searched = os.dup(opened[2]), os.fstat(opened[2]).st_size, signs
        for number in (1, 2):
            os.set_blocking(number, True)  # The pipes outlast a job, which may have changed this.
        if limits or niceness:
            return _fork(programs, self._environment, opened, limits, niceness)
        return self._spawn(programs, opened)

    def _spawn(self, programs: Programs, opened: dict[int, int]) -> int:
        """os.posix_spawn would convert every variable again for each job, which costs as much as all the rest."""
        pid, actions = ctypes.c_int(), ctypes.create_string_buffer(1024) if opened else None
        if opened:
            _libc.posix_spawn_file_actions_init(actions)
            for target, source in opened.items():
                _libc.posix_spawn_file_actions_adddup2(actions, source, target)
        for program, argv in programs:
            rest = (actions, self._in_own_group, _strings(argv), self._environment)
            if not (error := _libc.posix_spawn(ctypes.byref(pid), program, *rest)):
                break
        if opened:
            _libc.posix_spawn_file_actions_destroy(actions)
        if error:
            raise OSError(error, os.strerror(error), program)
        return pid.value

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
                self._send(ENDED, status, cpu_time, max_rss << 10, read_result(self._result_path), self._tidy())
                return
            if not pid:
                self._send(EXITED, status)
                options = 0
                continue
            cpu_time, max_rss = cpu_time + usage.ru_utime + usage.ru_stime, max(max_rss, usage.ru_maxrss)
            if pid == leader:
                status, options, leader = os.waitstatus_to_exitcode(result), os.WNOHANG, 0

    def _tidy(self) -> bytes | None:
        """Returns a sign that the job's stderr has."""
        searched, self._searched = self._searched, None
        while self._scratch:
            _remove(self._scratch.pop())
        return searched and _search(*searched)

    def _send(self, *fields: object) -> None:
        self._channel.sendall(frame(*fields))


def _search(descriptor: int, start: int, texts: list[bytes]) -> bytes | None:
    """Closes the descriptor, and returns one of the texts that the file has. Of a large one, only the ends are read."""
    try:
        if (size := os.fstat(descriptor).st_size) <= start:
            return None
        with open(f"/proc/self/fd/{descriptor}", "rb", buffering=0) as file:
            for offset in range(start, size, 1 << 16):
                is_near_end = min(offset - start, size - offset) < _SEARCHED_BYTES
                data = os.pread(file.fileno(), (1 << 16) + 200, offset) if is_near_end else b""
                if found := next((text for text in texts if text in data), None):
                    return found
    except OSError:
        pass
    finally:
        os.close(descriptor)
    return None


def _remove(folder: bytes) -> None:
    try:
        os.rmdir(folder)
    except OSError:
        import shutil

        shutil.rmtree(folder, ignore_errors=True)


def read_result(path: bytes, *, removes: bool = True) -> bytes | str | None:
    """Returns None if there is no such file, and an error as text."""
    if not os.access(path, os.F_OK):
        return None
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            data = file.read(RESULT_BYTES + 1) or b""
        if removes:
            os.unlink(path)
    except OSError as error:
        return str(error.strerror)
    return data


def _open(path: bytes, flags: int) -> int:
    if flags & os.O_CREAT:
        os.makedirs(os.path.dirname(path) or b".", exist_ok=True)
    descriptor = os.open(path, flags | os.O_NONBLOCK, 0o666)  # Opening a named pipe must not wait for its other end.
    os.set_blocking(descriptor, True)
    return descriptor


def _strings(strings: list[bytes]) -> Strings:
    """Returns a C array of them, which ends with NULL."""
    return (ctypes.c_char_p * (len(strings) + 1))(*strings)


def _fork(programs: Programs, environment: Strings, files: dict[int, int], limits: Limits, niceness: int) -> int:
    """This is slower than posix_spawn, which can't set limits. The spawner itself must not run under them."""
    _signal.pthread_sigmask(_signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        if pid := os.fork():
            return pid
        try:
            os.setpgid(0, 0)
            for target, source in files.items():
                os.dup2(source, target)
            for number in STOP_SIGNALS:
                _signal.signal(number, _signal.SIG_DFL)
            _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
            os.nice(niceness)
            for number, soft, hard in limits:
                resource.setrlimit(number, (soft, hard))
            for program, argv in programs:
                _libc.execve(program, _strings(argv), environment)
            raise OSError(os.strerror(ctypes.get_errno()))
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
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        _Spawner(channel).serve()
    except ConnectionError:
        pass
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def _watch(scratch: str) -> None:
    # Jobs must inherit neither the launcher's descriptors, nor the signals that it blocks or ignores.
    os.closerange(CHANNEL + 1, 1 << 20)
    for number in _signal.valid_signals() - {_signal.SIGKILL, _signal.SIGSTOP}:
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
            _remove(os.fsencode(scratch))


if __name__ == "__main__":
    _watch(sys.argv[2])
