"""Real RabbitMQ and Redis for tests: in containers where a Docker engine answers, else the private servers."""

import contextlib
import os
from pathlib import Path

from pilotq.config.contact import Contact
from pilotq.config.settings import Broker, Settings
from pilotq.servers import service


@contextlib.contextmanager
def real_servers(folder):
    """A `Contact` for servers that run until the block ends. Private ones keep their files under `folder`."""
    with _containers() if _docker_answers() else _private(Path(folder)) as contact:
        yield contact


def _docker_answers():
    import docker

    try:
        with contextlib.closing(docker.from_env(timeout=5)) as engine:
            return engine.ping()
    except (docker.errors.DockerException, OSError):
        return False


@contextlib.contextmanager
def _private(folder):
    settings = Settings(Broker(), {}, folder / "pilotq")
    try:
        yield service.ensure_up(settings, None, print)
    finally:
        service.shut_down(settings)


@contextlib.contextmanager
def _containers():
    from testcontainers.rabbitmq import RabbitMqContainer
    from testcontainers.redis import RedisContainer

    password = os.urandom(16).hex()
    with (
        RabbitMqContainer("rabbitmq:4", username="pilotq", password=password) as rabbitmq,
        RedisContainer("redis:8", password=password) as redis,
    ):
        yield Contact(
            f"amqp://pilotq:{password}@{rabbitmq.get_container_host_ip()}:{rabbitmq.get_exposed_port(5672)}/%2F",
            f"redis://:{password}@{redis.get_container_host_ip()}:{redis.get_exposed_port(6379)}/0",
        )
