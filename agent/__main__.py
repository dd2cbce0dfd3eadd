"""The agent as a block's script starts it. Users start one with `pilotq agent`."""

import argparse
import gc
import logging
import os
import resource
import signal
import socket
import sys
from pathlib import Path

from ..config.errors import PilotqError, Unreachable

log = logging.getLogger("pilotq.agent")

_FILES_PER_CORE = 8


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m pilotq.agent", description=__doc__)
    parser.add_argument("--contact", type=Path, required=True, help="the file that says how to reach the servers")
    parser.add_argument("--site", required=True)
    parser.add_argument("--block", help="the block that it belongs to, if the scheduler asked for one")
    parser.add_argument("--workdir", help="where logs go; by default beside the contact file")
    parser.add_argument("--started", type=float, help="when the block started, in epoch seconds")
    parser.add_argument("--walltime", type=float, help="the block's length in seconds")
    parser.add_argument("--nodes", type=int, default=1, help="how many nodes a local block stands for")
    parser.add_argument("--cores", type=int, help="offer so many cores, whatever was granted")
    parser.add_argument("--part", help="the block has only CORES:BYTES:GPUS of a node")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format=f"%(asctime)s pilotq agent on {socket.gethostname()}: %(message)s")
    logging.getLogger("pika").setLevel(logging.CRITICAL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.modules["tornado"] = None  # type: ignore[assignment]  # If it is installed, tenacity would load it.
    gc.disable()  # The imports make little garbage, and looking for it would delay the first job.
    from .context import AgentContext
    from .loop import Agent

    gc.freeze()
    gc.enable()
    try:
        context = AgentContext(options)
        agent = Agent(context)
        # This comes second, so that jobs don't inherit the higher limit.
        _allow_files(context.node.offered.cores * _FILES_PER_CORE + 64)
        log.info("offering %d cores to site %s", context.node.offered.cores, context.site.name)
        return agent.run()
    except Unreachable as error:
        log.error("%s. If nodes reach the servers by another address, set `address` for the site", error)
        return error.exit_status
    except (PilotqError, OSError) as error:
        log.error("%s", error)
        return getattr(error, "exit_status", 1)


def _allow_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(count, hard), hard))


if __name__ == "__main__":
    status = main()
    sys.stderr.flush()
    os._exit(status)  # A normal exit would wait for threads that may be calling a server that is gone.
