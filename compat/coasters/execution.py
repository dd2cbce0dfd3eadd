"""Works out which batch system a pool uses, and how to reach it."""

import re
from typing import Any

from .document import Element, shown
from .pool import Entry, Pool

_BATCH_SYSTEMS = {name: name for name in ("local", "slurm", "pbs", "torque", "sge", "lsf", "cobalt", "htcondor")} | {
    "fork": "local",
    "condor": "htcondor",
}
_SSH = ("ssh", "ssh-cl")
_GLOBUS = ("gt2", "gt4", "gt5", "gram")
_URL = re.compile(
    r"(?:[\w+-]+://)?(?P<user>\w[\w.-]*@)?(?P<host>\w[\w.-]*|\[[0-9a-f:]+\])(?::(?P<port>\d{1,5}))?"
    r"(?:/+(?:jobmanager-(?P<lrm>\w+))?.*)?",
    re.ASCII | re.IGNORECASE,
)


def map_execution(pool: Pool) -> dict[str, Any]:
    """Returns the setting `lrm`, and also `ssh` if the site is on another host."""
    if not pool.executions:
        example = '<execution provider="coaster" jobmanager="local:slurm"/>'
        raise pool.report.error(pool.line, f"this pool does not say where jobs run; add a line like {example}")
    *others, execution = pool.executions
    for other in others:
        pool.leave_out(Entry(other.name, "", other.line), f"line {execution.line} sets it again")
    for name in sorted(execution.attributes.keys() - {"provider", "jobmanager", "url"}):
        pool.leave_out(Entry(name, "", execution.line), "pilotq has no such setting")
    for service in pool.file_services:
        _note_file_service(pool, service)

    manager = pool.take("workerManager")
    if manager and manager.text.lower() == "passive":
        pool.report.note(manager.line, f'{manager.key} is passive, so lrm is "manual": start `pilotq agent` yourself')
        return {"lrm": "manual"}
    if manager:
        pool.leave_out(manager, "pilotq starts the agents itself")
    return _route(pool, execution)


def _route(pool: Pool, execution: Element) -> dict[str, Any]:
    line, note = execution.line, pool.report.note
    provider = execution.attributes.get("provider", "gt2" if execution.name == "jobmanager" else "coaster").lower()
    manager = _attribute(pool, execution, "jobmanager").lower()
    parts = [part.strip() for part in manager.split(":") if part.strip()]
    if not provider.startswith("coaster"):
        note(line, f"provider {shown(provider)} ran jobs without Coasters; pilotq runs them in blocks")
        parts.insert(0, provider)
    elif not parts:
        raise pool.report.error(line, 'jobmanager is missing; name the batch system, as in jobmanager="local:slurm"')
    if provider == "coaster-persistent":
        note(line, "coaster-persistent and its service's url are left out: `pilotq up` keeps the servers running")

    reach, system = parts[0], parts[-1]
    site = {}
    if reach in _SSH + _GLOBUS:
        url = _URL.fullmatch(_attribute(pool, execution, "url"))
        if not url or url["host"].lower() == "none":
            raise pool.report.error(line, f'{reach} needs the site\'s host; name it, as in url="login.example.org"')
        site["ssh"] = (url["user"] or "") + url["host"].strip("[]")
        if system in _SSH + _GLOBUS:
            system = (url["lrm"] or "local").lower()
        if reach in _GLOBUS:
            note(line, f"{reach} (Globus GRAM) is out of service, so the site is reached by ssh to {site['ssh']}")
        elif url["port"] not in (None, "22"):
            note(line, f"the url's port is left out: put `Port {url['port']}` for {url['host']} in ~/.ssh/config")
    elif reach not in _BATCH_SYSTEMS and len(parts) > 1:
        raise pool.report.error(line, f"pilotq can't reach a site by {shown(reach)}; write local or ssh in its place")
    elif not re.fullmatch(r"|none|localhost(:\d+)?", execution.attributes.get("url", ""), re.IGNORECASE):
        note(line, "url is left out, as blocks are submitted on this host; set `ssh` to submit them on another")

    if system not in _BATCH_SYSTEMS:
        raise pool.report.error(line, f"unknown batch system {shown(system)}; write one of {', '.join(_BATCH_SYSTEMS)}")
    if system == "pbs":
        note(line, 'lrm = "pbs" is PBS Pro or OpenPBS; if the site runs Torque, change it to "torque"')
    return {"lrm": _BATCH_SYSTEMS[system]} | site


def _attribute(pool: Pool, execution: Element, name: str) -> str:
    return pool.filled(Entry(name, execution.attributes.get(name, ""), execution.line)).text


def _note_file_service(pool: Pool, service: Element) -> None:
    how = f"{service.attributes.get('provider', '')} {service.attributes.get('url', '')}".lower()
    why = "jobs name the files to carry in `inputs` and `outputs`"
    if "gsiftp" in how or "gridftp" in how:
        why = f"gsiftp (GridFTP) is out of service, and files go by ssh; {why}"
    pool.leave_out(Entry(service.name, "", service.line), why)
