"""Names the limits of a login node that may have kept the servers from starting."""

import errno
import resource

# With more than this, a limit is unlikely to be the cause.
_PLENTY_OF_BYTES, _PLENTY_OF_THREADS = 4 << 30, 512


def describe_limits(error: BaseException | None = None) -> str:
    """Returns words to add to the message of a failure, or nothing."""
    if isinstance(error, OSError) and error.errno not in (errno.EAGAIN, errno.ENOMEM):
        return ""
    found = []
    for kind, option in ((resource.RLIMIT_AS, "-v"), (resource.RLIMIT_DATA, "-d")):
        if 0 <= (size := resource.getrlimit(kind)[0]) < _PLENTY_OF_BYTES:
            found.append(f"`ulimit {option}` is {size >> 10}, where each server needs up to 1000000")
    if 0 <= (count := resource.getrlimit(resource.RLIMIT_NPROC)[0]) < _PLENTY_OF_THREADS:
        found.append(f"`ulimit -u` is {count}, where pilotq needs about 50 processes and threads beside your others")
    if not found:
        return ""
    return f". The cause may be a limit: {'; '.join(found)}. Raise it, or set `site` under [broker] to use a batch job"
