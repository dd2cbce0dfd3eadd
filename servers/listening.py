"""Works out the addresses and ports on which the servers listen with TLS."""

import ipaddress
import random
import socket
from collections.abc import Collection, Iterable, Sequence

from ..config.errors import BadInput
from ..config.settings import Settings

LOOPBACK = "127.0.0.1"
EVERYWHERE = "0.0.0.0"
# These are below Linux's range for outgoing connections, one of which could take a port while its server restarts.
_PORTS = range(20000, 32768)


def needed(settings: Settings, *, on_a_node: bool = False) -> list[str]:
    """Returns the addresses or interfaces that need TLS. If any do, loopback is included for ssh tunnels.

    Servers on a compute node must be open to the login nodes.
    """
    sites = settings.sites.values()
    if settings.broker.address:
        return merged([LOOPBACK], [settings.broker.address])
    if on_a_node or any(not site.traits.one_machine and not site.ssh for site in sites):
        return [LOOPBACK, EVERYWHERE]
    return [LOOPBACK] if any(site.ssh for site in sites) else []


def merged(present: Iterable[str], added: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*present, *added]))


def to_bind(addresses: Sequence[str]) -> list[str]:
    """Drops the addresses that a wildcard of the same family covers, because a port can't be bound to both."""
    covered = {":" in address for address in addresses if ipaddress.ip_address(address).is_unspecified}
    return sorted({a for a in addresses if ipaddress.ip_address(a).is_unspecified or (":" in a) not in covered})


def advertised(addresses: Sequence[str], hostname: str) -> str:
    """Returns the address for other hosts: the last specific address, or else the host's name, or else loopback."""
    outward = [address for address in addresses if not is_loopback(address)]
    named = [address for address in outward if not ipaddress.ip_address(address).is_unspecified]
    return named[-1] if named else hostname if outward else addresses[-1]


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def resolve(name: str) -> str:
    """Returns this host's address for `name`, which may be an interface, an address or a host name."""
    import psutil

    interfaces = psutil.net_if_addrs()
    try:
        if name in interfaces:
            found = [item.address for item in interfaces[name] if item.family in (socket.AF_INET, socket.AF_INET6)]
        else:
            found = [str(item[4][0]) for item in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        found = []
    for address in sorted(found, key=lambda address: ":" in address):
        if "%" not in address and is_free(0, [address]):
            return address
    raise BadInput(
        f"[broker] address: {name!r} is no address of {socket.gethostname()}, nor an interface that has one; "
        f"its interfaces are {', '.join(sorted(interfaces))}"
    )


def is_free(port: int, addresses: Iterable[str]) -> bool:
    try:
        for address in addresses:
            with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind((address, port))
    except OSError:
        return False
    return True


def free_port(addresses: Sequence[str], taken: Collection[int], allowed: range | None = None) -> int:
    ports = allowed or _PORTS
    for port in random.SystemRandom().sample(ports, min(len(ports), 500)):
        if port not in taken and is_free(port, addresses):
            return port
    advice = "; widen `ports` under [broker]" if allowed else ""
    raise OSError(f"no port from {ports[0]} to {ports[-1]} is free on {', '.join(addresses)}{advice}")
