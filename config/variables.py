"""Variables that never pass from one process's environment into a job's."""

from collections.abc import Mapping

_SECRETS = ("PILOTQ_AMQP_URL", "PILOTQ_REDIS_URL", "REDISCLI_AUTH")
_OF_ONE_PROCESS = (
    *("PILOTQ_JOB", "PILOTQ_ATTEMPT", "PILOTQ_SITE", "PILOTQ_CORES", "PILOTQ_NODES", "PILOTQ_HOSTFILE"),
    *("PILOTQ_SET_BY_SETUP", "PWD", "OLDPWD", "SHLVL", "_", "HOSTNAME"),
)


def without_private(env: Mapping[str, str]) -> dict[str, str]:
    secrets = {env[name] for name in _SECRETS if env.get(name)}
    dropped = (*_SECRETS, *_OF_ONE_PROCESS)
    return {name: value for name, value in env.items() if name and name not in dropped and value not in secrets}
