"""How RabbitMQ is configured and started."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from .. import files
from ..identity import USER, Identity
from ..listening import LOOPBACK
from . import install

_NODE = "pilotq@localhost"  # The name is the same on every host, because the data is tied to it.
# RabbitMQ passes its paths through shells and Erlang atoms. This name for its folder is short and plain whatever the
# home is called. It also keeps pointing at the old folder after another host replaces that with `files.fence`.
_HERE = "/proc/self/cwd"
_MOST_THREADS = 4
# Erlang would otherwise reserve more address space than login nodes allow.
SMALL_RESERVE = "+MIscs 128 +P 262144 +t 1048576"
# The scripts of pilotq's own installation hold the path that it was made at, and break on spaces. A descriptor gives
# it a plain name wherever it is now. The process keeps its pid as it becomes Erlang.
_FROM_ANY_PATH = f"""exec 9<"$0"; at=/proc/$$/fd/9
ERL_ROOTDIR=$at/lib/erlang PATH=$at/bin:$PATH exec $at/{install.RABBITMQ}"""


def configuration(identity: Identity, bound: Sequence[str], extra: str) -> str:
    """Returns the text of rabbitmq.conf. `extra` is the user's own text, whose keys override pilotq's."""
    values: dict[str, object] = {
        "listeners.tcp.local": f"{LOOPBACK}:{identity.ports['rabbitmq']}",
        "tcp_listen_options.backlog": 4096,
        "tcp_listen_options.nodelay": "true",
        "default_user": USER,  # This replaces the guest account.
        "default_pass": identity.passwords["rabbitmq"],
        "max_message_size": 16 << 20,
        "disk_free_limit.absolute": "20MB",
        "collect_statistics_interval": 60000,
        "log.file": "false",
        "log.console": "true",
        "log.console.level": "warning",
        "log.console.use_colors": "off",
        "log.connection.level": "error",  # Agents often disconnect without closing their connection.
    }
    values |= {f"listeners.ssl.{n}": f"{address}:{identity.ports['rabbitmq_tls']}" for n, address in enumerate(bound)}
    if bound:
        values |= {
            "ssl_options.cacertfile": f"{_HERE}/ca.pem",
            "ssl_options.certfile": f"{_HERE}/certificate.pem",
            "ssl_options.keyfile": f"{_HERE}/key.pem",
            "ssl_options.verify": "verify_none",
            "ssl_options.fail_if_no_peer_cert": "false",
            "ssl_handshake_timeout": 30000,  # A large block's agents all connect at once.
            "handshake_timeout": 30000,
        }
    overridden = {line.partition("=")[0].strip() for line in extra.splitlines()}
    return "".join(f"{key} = {value}\n" for key, value in values.items() if key not in overridden) + extra + "\n"


def environment(path: str, cores: int) -> dict[str, str]:
    threads = min(cores, _MOST_THREADS)
    erlang = [
        # A node that is already named when RabbitMQ boots is left as it is: no epmd, and no distribution port.
        # RabbitMQ still asks for that port's number, and erl_epmd_port answers in epmd's place.
        f"-sname {_NODE} -erl_epmd_port 1 -noinput",
        f"+S {threads}:{threads} +SDcpu {threads}:{threads} +SDio 4 +sbwt none +sbwtdcpu none +sbwtdio none",
        SMALL_RESERVE,
    ]
    return {
        "PATH": path,
        "HOME": _HERE,
        "LANG": "C.UTF-8",
        "MALLOC_ARENA_MAX": "1",  # Each of glibc's arenas reserves 64M.
        # These flags also reach the node that RabbitMQ runs later to start epmd.
        "ERL_FLAGS": "-start_epmd false -dist_listen false",
        "ERL_CRASH_DUMP_SECONDS": "0",  # A crash dump would contain the password.
        "RABBITMQ_ALLOW_INPUT": "true",  # This makes the script exec Erlang, so there is one process to watch.
        "RABBITMQ_NODENAME": _NODE,
        "RABBITMQ_SCHEDULER_BIND_TYPE": "u",  # Otherwise all users' servers on a host would pin the same cores.
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": " ".join(erlang),
        # This file doesn't exist. Naming it keeps the system's own from being read.
        "RABBITMQ_CONF_ENV_FILE": f"{_HERE}/rabbitmq-env.conf",
        "RABBITMQ_ADVANCED_CONFIG_FILE": f"{_HERE}/advanced.config",
        "RABBITMQ_CONFIG_FILE": f"{_HERE}/rabbitmq.conf",
        "RABBITMQ_ENABLED_PLUGINS_FILE": f"{_HERE}/enabled_plugins",
        "RABBITMQ_MNESIA_BASE": f"{_HERE}/data",
        "RABBITMQ_LOG_BASE": f"{_HERE}/log",
    }


def prepare(folder: Path, program: str, identity: Identity, bound: Sequence[str]) -> list[str]:
    """Writes RabbitMQ's files, and returns the command to run in `folder`."""
    identity.write_certificates(folder)
    extra = files.read(folder.parent / "rabbitmq.extra.conf")
    files.write(folder / "rabbitmq.conf", configuration(identity, bound, extra))
    files.write(folder / "enabled_plugins", "[].\n")
    if not files.read(cookie := folder / ".erlang.cookie"):
        files.write(cookie, os.urandom(24).hex())
    return command(program)


def command(program: str) -> list[str]:
    prefix = install.prefix_of(program)
    return ["/bin/sh", "-c", _FROM_ANY_PATH, str(prefix)] if prefix else [program]


def set_data_aside(folder: Path) -> None:
    """Moves RabbitMQ's data away, so that it starts empty. The scheduler refills the queues from the ledger."""
    shutil.rmtree(folder / "data.aside", ignore_errors=True)
    if (folder / "data").exists():
        (folder / "data").rename(folder / "data.aside")


def put_data_back(folder: Path) -> None:
    if (folder / "data.aside").exists():
        shutil.rmtree(folder / "data", ignore_errors=True)
        (folder / "data.aside").rename(folder / "data")
