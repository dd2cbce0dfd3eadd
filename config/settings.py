"""Finds, reads and checks the settings."""

import os
import re
import tomllib
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from . import limits
from .checks import check_label, check_range, check_resource_name, check_variables, convert
from .discovery import personal_file, project_file
from .errors import BadInput, unknown
from .site import ANY_CORES, ANY_GPUS, HERE, SITE_KEYS, Goal, Overallocation, Site, Traits
from .units import parse_duration, parse_size

_DURATIONS = (
    *("max_block_time", "reserve", "min_work", "job_time", "idle_timeout"),
    *("lease", "orphan_timeout", "replicate_after", "poll_interval", "command_timeout", "idle_stop"),
    *("min_block_time", "min_poll_interval", "grace"),
)
_UNITS = dict.fromkeys(_DURATIONS, parse_duration) | dict.fromkeys(("memory_per_node", "max_output"), parse_size)
_LEAST = {
    **dict.fromkeys(("cores_per_node", "memory_per_node", "max_nodes", "max_block_nodes", "node_granularity"), 1),
    **dict.fromkeys(("max_blocks", "max_jobs", "max_block_time", "lease", "orphan_timeout"), 1),
    **dict.fromkeys(("gpus_per_node", "max_node_hours"), 0),
    **dict.fromkeys(("poll_interval", "command_timeout"), 0.1),
}
# The parser's memory grows with the square of a dotted key's length.
_DEEPEST_KEY = 32
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*+\."""
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY_PART}){{{_DEEPEST_KEY}}}", re.M)
_ONE_LINE = (
    *("queue", "project", "parallel_environment", "ssh", "address"),
    *("workdir", "scratch", "python", "image", "context"),
)
_TABLES = ("broker", "resources", "sites")
_SCHEMES = {"amqp": ("amqp://", "amqps://"), "redis": ("redis://", "rediss://", "unix://")}


@dataclass(frozen=True)
class Broker:
    amqp: str | None = None
    redis: str | None = None
    namespace: str = "pilotq"
    address: str | None = None
    ca_file: str | None = None
    idle_stop: float = 180.0
    autostart: bool = True
    site: str | None = None
    ports: tuple[int, int] | None = None


@dataclass(frozen=True)
class Settings:
    broker: Broker
    sites: dict[str, Site]
    home: Path  # This is the namespace's folder under $PILOTQ_HOME.
    path: Path | None = None
    is_fallback: bool = False  # No file was named, and the working folder is in no project.
    checksum: int = 0  # This is of the file's text.

    @property
    def project_path(self) -> str:
        """Returns what tells its project from others. Paths in a linked file are relative to the link's folder."""
        return str(self.path.parent.resolve() / self.path.name) if self.path else ""


def load_settings(path: str | os.PathLike[str] | None = None) -> Settings:
    """Loads the settings from `path` or from the usual places. With no file, the only site is this machine."""
    if found := path or os.environ.get("PILOTQ_CONFIG") or project_file():
        return _read(Path(found))
    personal = personal_file()
    return replace(_read(personal) if personal else parse_settings(""), is_fallback=True)


def _read(found: Path) -> Settings:
    try:
        with found.open(encoding="utf-8-sig") as file:
            text = file.read(limits.SETTINGS_BYTES + 1)
        if len(text) > limits.SETTINGS_BYTES:
            raise BadInput("a settings file may have at most 1M")
        return parse_settings(text, found.absolute())
    except OSError as error:
        raise BadInput(f"{found}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{found}: not UTF-8 text; save it as UTF-8") from None
    except BadInput as error:
        raise BadInput(f"{found}: {error}") from None


def parse_settings(text: str, path: Path | None = None) -> Settings:
    if deep := _DEEP_KEY.search(text):
        line = text.count("\n", 0, deep.end()) + 1
        raise BadInput(f"line {line}: a key has more than {_DEEPEST_KEY} parts; no setting has more than four")
    try:
        data = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"not valid TOML: {error}") from None
    for_all = {"goal": _value("goal", data.pop("goal"))} if "goal" in data else {}
    default_sites = data.pop("default_sites", None)
    for key in data.keys() & {*SITE_KEYS} - {*_TABLES}:
        raise BadInput(f"{key} belongs to a site; move it below a line [sites.NAME]")
    for key in data.keys() - set(_TABLES):
        raise unknown("table", key, [*_TABLES, "default_sites"])
    folder = path.parent if path else Path.cwd()
    broker = _broker(_table(data, "broker", "[broker]"), folder)
    home = _home() / broker.namespace
    tables = _table(data, "sites", "[sites.NAME]") or {"local": {"lrm": "local"}}
    sites = {}
    try:
        pools = _amounts(_table(data, "resources", "[resources]"))
    except BadInput as error:
        raise BadInput(f"[resources] {error}") from None
    for name in tables:
        table = for_all | _table(tables, name, "[sites.NAME]")
        try:
            sites[name] = replace(_site(name, table, home, folder), pools=pools)
            for shared in sorted(pools.keys() & sites[name].resources.keys()):
                raise BadInput(f"resources: {shared} is also under [resources]; it is either a pool or on each node")
        except BadInput as error:
            raise BadInput(f"[sites.{name}] {error}") from None
    _check_servers_site(broker.site, sites)
    if default_sites is not None:
        names = _default_sites(default_sites, sites)
        sites = {name: replace(site, is_default=name in names) for name, site in sites.items()}
    return Settings(broker, sites, home, path, checksum=zlib.crc32(text.encode()))


def _default_sites(value: Any, sites: Mapping[str, Site]) -> list[str]:
    names = [name.strip() for name in value.split(",")] if isinstance(value, str) else value
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise BadInput('default_sites: list one or more sites, as in default_sites = ["cpu"]')
    for name in sorted(set(names) - sites.keys()):
        raise BadInput(f"default_sites: {unknown('site', name, sites)}")
    return names


def here_site(home: Path, pools: Mapping[str, float] | None = None) -> Site:
    """Returns the site for the agents that `--here` starts. They offer whatever their allocation has."""
    site = Site(HERE, "manual", workdir=str(home / "sites" / HERE), max_block_time=None, idle_timeout=1e9)
    site = replace(site, pools=dict(pools or {}))
    return replace(
        site, cores_per_node=ANY_CORES, gpus_per_node=ANY_GPUS, max_nodes=65536, traits=Traits(submits_blocks=False)
    )


def _home() -> Path:
    if named := os.environ.get("PILOTQ_HOME"):
        return Path(named).expanduser().absolute()
    import platformdirs

    return platformdirs.user_state_path("pilotq")


def _table(data: Mapping[str, Any], key: str, form: str) -> dict[str, Any]:
    table = data.get(key, {})
    if not isinstance(table, dict):
        raise BadInput(f"{key} must stand in a table, under a line {form}")
    if "default_sites" in table:
        raise BadInput("default_sites is for the whole file; move it above the first line in brackets")
    return table


def _broker(table: dict[str, Any], folder: Path) -> Broker:
    from_env = {key: url for key in _SCHEMES if (url := os.environ.get(f"PILOTQ_{key.upper()}_URL"))}
    try:
        broker = convert(
            {key: _value(key, value) for key, value in table.items()} | from_env,
            Broker,
            [key.name for key in fields(Broker)],
            "key",
        )
        check_label("namespace", broker.namespace)
        if (broker.amqp is None) != (broker.redis is None):
            raise BadInput("give both amqp and redis ($PILOTQ_AMQP_URL, $PILOTQ_REDIS_URL), or neither")
        for key, schemes in _SCHEMES.items():
            url = getattr(broker, key)
            if url is not None and not url.startswith(schemes):
                raise BadInput(f"{key} must start with {' or '.join(schemes)}")
    except BadInput as error:
        raise BadInput(f"[broker] {error}") from None
    return replace(broker, ca_file=broker.ca_file and _local_path(broker.ca_file, folder))


def _site(name: str, table: dict[str, Any], home: Path, folder: Path) -> Site:
    check_label("name", name)
    if name in ("any", HERE):
        raise BadInput(f"the name {name!r} has a meaning of its own; choose another")
    for key in table.keys() - SITE_KEYS:
        raise unknown("key", key, SITE_KEYS)
    if "lrm" not in table and name != "local":
        raise BadInput('lrm is missing; name the batch system, as in lrm = "slurm" or lrm = "local"')
    given = {key: _value(key, value) for key, value in table.items()}
    site = convert(given | {"name": name}, Site, Site.__dataclass_fields__, "key")
    site = replace(site, lrm=site.lrm.lower(), stated=tuple(sorted(given)))
    site = site.with_defaults(**_defaults(site, home))
    _check(site)
    return site if site.ssh else replace(site, workdir=_local_path(site.workdir, folder))


def _value(key: str, value: Any) -> Any:
    try:
        if key in _UNITS:
            return _UNITS[key](str(value))
        if key in ("setup", "directives") and isinstance(value, str):
            return value.splitlines()
        if key == "queue" and (isinstance(value, list) or "," in str(value)):
            return _queues(value if isinstance(value, list) else str(value).split(","))
        if key == "ports":
            return _ports(value)
        if key in ("shared_nodes", "autostart") and not isinstance(value, bool):
            raise BadInput("it must be true or false, without quotes")
        if key == "goal" and value not in [*Goal]:
            raise BadInput(f"it must be one of {', '.join(Goal)}")
        if key == "env" and isinstance(value, dict):
            return {name: str(item) if type(item) is int else item for name, item in value.items()}
        if key == "resources" and isinstance(value, dict):
            return _amounts(value)
        if key == "overallocation" and isinstance(value, dict):
            return vars(convert(value, Overallocation, Overallocation.__dataclass_fields__, "key"))
    except BadInput as error:
        raise BadInput(f"{key}: {error}") from None
    return value


def _ports(value: Any) -> tuple[int, int]:
    text = "-".join(map(str, value)) if isinstance(value, list) else str(value)
    if not (found := re.fullmatch(r"\s*(\d{1,5})\s*[-:]\s*(\d{1,5})\s*", text, re.ASCII)):
        raise BadInput('give the first and the last port, as in ports = "40000-40100"')
    first, last = map(int, found.groups())
    if not 1024 <= first <= last - 3 <= 65532:
        raise BadInput("the servers need a range of at least four ports, between 1024 and 65535")
    return first, last


def _check_servers_site(name: str | None, sites: Mapping[str, Site]) -> None:
    if name is not None and name not in sites:
        raise BadInput(f"[broker] site: {unknown('site', name, sites)}")
    if name and (sites[name].ssh or sites[name].image or sites[name].lrm == "manual"):
        raise BadInput(
            f"[broker] site: {name} can't run the servers; name a site whose batch system takes jobs from this "
            "machine, runs them without an image, and whose nodes see $PILOTQ_HOME"
        )


def _queues(names: list[Any]) -> str:
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise BadInput('give one name, or a list of names such as ["short", "main"]')
    return ",".join(name.strip() for name in names)


def _amounts(table: dict[str, Any]) -> dict[str, float]:
    for name, amount in table.items():
        if type(amount) not in (int, float):
            raise BadInput(f"{name[:60]} must be a number, as in {name[:60]} = 3")
        check_range(check_resource_name(name), amount, 0, 1e12)
    return table


def _defaults(site: Site, home: Path) -> dict[str, Any]:
    granules = max(16 // max(site.node_granularity, 1), 1)
    return {
        "max_nodes": granules * site.node_granularity,
        "workdir": f"~/.pilotq/{home.name}/{site.name}" if site.ssh else str(home / "sites" / site.name),
    }


def _check(site: Site) -> None:
    for key, least in _LEAST.items():
        check_range(key, getattr(site, key), least)
    check_range("spread", site.spread, 0, 1)
    check_range("max_blocks", site.max_blocks, 1, 100_000)
    for key, least in (("low", 1), ("high", 1), ("decay", 0)):
        check_range(f"overallocation.{key}", getattr(site.overallocation, key), least)
    check_variables(site.env)
    if site.widest_block == 0:
        raise BadInput(f"node_granularity is {site.node_granularity}, more than max_nodes or max_block_nodes allows")
    for key in _ONE_LINE:
        if not (getattr(site, key) or "").isprintable():
            raise BadInput(f"{key} holds a line break or another control character")
    if site.ssh and site.ssh.startswith("-"):
        raise BadInput("ssh is a host or user@host; put options in ~/.ssh/config")


def _local_path(path: str, folder: Path) -> str:
    """Resolves a path against the settings file's folder, so that it does not depend on the current folder."""
    return str(folder / os.path.expanduser(path))
