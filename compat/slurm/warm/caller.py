"""What a shim runs. It hands its call to the warm process, or else becomes a `pilotq shim`.

Python runs this file as a script, without its packages. So it imports only what is built in, and nothing of pilotq.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import posix
import sys
import zlib

STARTED = b"s"
# Python and the C library read these once, as a process starts.
FIXED_AT_START = (b"PYTHON", b"LC_", b"LANG", b"TZ", b"LD_", b"HOME=", b"PILOTQ_HOME=")
_OF_THE_STATUS = (b"Uid", b"Gid", b"Groups", b"Cap", b"NoNewPrivs", b"Seccomp", b"Cpus_allowed", b"Mems_allowed")


def _read(name: str) -> bytes:
    with open(f"/proc/self/{name}", "rb", buffering=0) as file:
        return file.read()


def variables() -> list[bytes]:
    """Python may have added one to its own copy."""
    return _read("environ").split(b"\0")[:-1]


def surroundings() -> bytes:
    """Describes all that a process inherits and a call can't bring along. It must be the same in the warm process."""
    status = [line for line in _read("status").splitlines() if line.startswith(_OF_THE_STATUS)]
    fixed = sorted(variable for variable in variables() if variable.startswith(FIXED_AT_START))
    places = [posix.readlink(f"/proc/self/{name}") for name in ("ns/mnt", "ns/uts", "ns/pid", "root")]
    code = sys.executable, __file__, posix.stat(__file__).st_mtime_ns
    return ascii((code, status, fixed, places, _read("limits"), _read("cgroup"), posix.nice(0))).encode()


def address() -> bytes:
    """An abstract socket leaves no file behind. Anybody can connect to it, so both ends check who the other is."""
    return b"\0pilotq-shims-%d-%x" % (posix.getuid(), zlib.crc32(surroundings()))


def is_own(connection: _socket.socket) -> bool:
    credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    return memoryview(credentials).cast("I")[1] == posix.getuid()


def _hand_over(arguments: list[bytes]) -> _socket.socket | None:
    """Returns None unless the warm process has taken the call."""
    names_own_file = any(word.startswith((b"/dev/fd", b"/proc/")) for word in arguments)  # As `sbatch <(...)` does.
    if names_own_file or None in (sys.stdin, sys.stdout, sys.stderr):
        return None
    try:
        connection = _socket.socket(_socket.AF_UNIX)
        connection.settimeout(5)
        connection.connect(address())
        if not is_own(connection):
            return None
        connection.settimeout(None)
        posix.umask(umask := posix.umask(0))
        descriptors = b"".join(one.to_bytes(4, sys.byteorder) for one in (0, 1, 2, posix.open(".", posix.O_PATH)))
        request = marshal.dumps((surroundings(), arguments, variables(), umask))
        connection.sendmsg([len(request).to_bytes(4)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
        connection.sendall(request)
        return connection if connection.recv(1) == STARTED else None
    except OSError:
        return None


def _main() -> None:
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    arguments = [word.encode(sys.getfilesystemencoding(), "surrogateescape") for word in sys.argv[1:]]
    if not (connection := _hand_over(arguments)):
        env = dict(variable.split(b"=", 1) for variable in variables() if variable.find(b"=") > 0)
        posix.execve(sys.executable, (sys.executable, "-P", "-m", "pilotq", "shim", *arguments), env)
    # From here on the call may have had its effect, so it is never made again.
    if not (status := connection.recv(1)):
        posix.write(2, b"%s: error: the call was killed\n" % arguments[0])
    posix._exit(status[0] if status else 1)


if __name__ == "__main__":
    _main()
