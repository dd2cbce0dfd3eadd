"""Names the limits of a login node that may have kept the servers from starting."""

import errno
import os
import resource

# With more than this, a limit is unlikely to be the cause.
_PLENTY_OF_BYTES, _PLENTY_OF_THREADS = 4 << 30, 512
_THREADS_NEEDED = 50
_CURE = "Raise it, or set `site` under [broker] to use a batch job"


def lack_of_threads() -> str | None:
    """With a few too few the servers still start, and only the scheduler or the jobs fail later."""
    if not 0 <= (limit := resource.getrlimit(resource.RLIMIT_NPROC)[0]) < _PLENTY_OF_THREADS:
        return None
    import psutil

    processes = (process.info for process in psutil.process_iter(["uids", "num_threads"]))
    used = sum(one["num_threads"] or 0 for one in processes if one["uids"] and one["uids"].real == os.getuid())
    if limit - used >= _THREADS_NEEDED:
        return None
    return (
        f"`ulimit -u` allows {limit} processes and threads, you have {used}, and pilotq needs about {_THREADS_NEEDED} "
        f"more, so jobs may not start. {_CURE}"
    )


def describe_limits(error: BaseException | None = None) -> str:
    """Returns words to add to the message of a failure, or nothing."""
    if isinstance(error, OSError) and error.errno not in (errno.EAGAIN, errno.ENOMEM):
        return ""
    found = []
    for kind, option in ((resource.RLIMIT_AS, "-v"), (resource.RLIMIT_DATA, "-d")):
        if 0 <= (size := resource.getrlimit(kind)[0]) < _PLENTY_OF_BYTES:
            found.append(f"`ulimit {option}` is {size >> 10}, where each server needs up to 1000000")
    if 0 <= (count := resource.getrlimit(resource.RLIMIT_NPROC)[0]) < _PLENTY_OF_THREADS:
        found.append(
            f"`ulimit -u` is {count}, where pilotq needs about {_THREADS_NEEDED} processes and threads of its own"
        )
    if not found:
        return ""
    return f". The cause may be a limit: {'; '.join(found)}. {_CURE}"
