"""Variables that never pass from one process's environment into a job's."""

import os
import re
from collections.abc import Mapping

_SECRETS = ("PILOTQ_AMQP_URL", "PILOTQ_REDIS_URL", "REDISCLI_AUTH")
_OF_ONE_PROCESS = (
    *("PILOTQ_JOB", "PILOTQ_ATTEMPT", "PILOTQ_SITE", "PILOTQ_CORES", "PILOTQ_NODES", "PILOTQ_HOSTFILE"),
    *("PILOTQ_RESULT", "PILOTQ_INDEX", "PILOTQ_SRUN", "PILOTQ_BASH_ENV", "PILOTQ_LRM_ID", "PILOTQ_REAL_COMMANDS"),
    *("PILOTQ_SET_BY_SETUP", "PILOTQ_SET_BY_CLUSTER", "PILOTQ_INHERITED", "PILOTQ_DROPPED"),
    *("PILOTQ_OWN_PATH", "PILOTQ_OWN_PYTHONPATH", "PILOTQ_OWN_LD_LIBRARY_PATH"),
    *("PWD", "OLDPWD", "SHLVL", "_", "HOSTNAME"),
)
# These are set to a job's share, because the libraries would otherwise use all of the node's cores.
THREAD_COUNTS = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    *("NUMEXPR_NUM_THREADS", "JULIA_NUM_THREADS", "RAYON_NUM_THREADS"),
)


_SECRET_NAME = re.compile(
    r"SECRET|TOKEN|PASS(?!IVE|ED|ES)|CREDENTIAL|PRIVATE|COOKIE|AUTH(?!OR\b|OR_)|KEY|_PWD?$|^PAT$|_PAT$|JWT"
)
_SECRET_VALUE = re.compile(
    r"://[^/\s]*:[^/\s]*@|BEGIN [A-Z ]*PRIVATE|^(gh[pousr]_|glpat-|sk-|xox\w-|hf_|AKIA|eyJ)\S{12}"
)


_SECRET_PART = re.compile(r"(passw(or)?d|pwd|secret|token|key|sig(nature)?)\s*[=:]|bearer ", re.I)


def looks_secret(name: str, value: str) -> bool:
    is_named_so = _SECRET_NAME.search(name.upper()) or name.upper().endswith(("WEBHOOK", "WEBHOOK_URL", "DSN"))
    return bool(is_named_so or _SECRET_VALUE.search(value) or _SECRET_PART.search(value))


def without_secrets(env: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment without the secret variables, or any other variable that has the same value as one."""
    secrets = {env[name] for name in _SECRETS if env.get(name)}
    return {name: value for name, value in env.items() if name not in _SECRETS and value not in secrets}


def without_private(env: Mapping[str, str]) -> dict[str, str]:
    kept = {name: value for name, value in without_secrets(env).items() if name and name not in _OF_ONE_PROCESS}
    if not (front := os.path.dirname(env.get("PILOTQ_SRUN", ""))):
        return kept
    # This is a job's environment, and what leads to its own `srun` ends with it.
    kept.pop("BASH_FUNC_srun%%", None)
    if "PATH" in kept:
        kept["PATH"] = os.pathsep.join(folder for folder in kept["PATH"].split(os.pathsep) if folder != front)
    if kept.get("BASH_ENV", "").startswith(front):
        del kept["BASH_ENV"]
        kept |= {"BASH_ENV": env["PILOTQ_BASH_ENV"]} if "PILOTQ_BASH_ENV" in env else {}
    return kept
