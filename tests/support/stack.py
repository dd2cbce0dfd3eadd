"""The services of a resolved compose file, as plain processes."""

import os
import re
import subprocess
import sys
from pathlib import Path

from pilotq.servers import listening
from pilotq.servers.programs import finding, rabbitmq_server

from .basics import ROOT, wait_for


class Stack:
    """Commands, settings and health checks are the file's own, but for what a container would give them.

    Each service's paths lie in a folder of its own, all listen on loopback, and the ports are free ones.
    """

    def __init__(self, model, variables, folder, env):
        self._model, self._variables, self._folder, self._env = model, variables, folder, env
        self._programs, self._path = finding.find_servers(print)
        self.ports, self.processes = {}, {}
        for port in (port for service in model["services"].values() for port in service.get("ports", ())):
            self.ports[str(port["target"])] = str(listening.free_port(["127.0.0.1"], [*map(int, self.ports.values())]))

    def on_loopback(self, text):
        text = re.sub(rf"(?<![\w.-])({'|'.join(self.ports)})(?![\w.-])", lambda found: self.ports[found[0]], text)
        return re.sub(r"(?<=@)(rabbitmq|redis)(?=:)|0\.0\.0\.0", "127.0.0.1", text)

    def up(self):
        """In the order of depends_on, each once those before it are healthy."""
        waiting, healthy = dict(self._model["services"]), set()
        while waiting:
            ready = [name for name, service in waiting.items() if healthy >= service.get("depends_on", {}).keys()]
            for name in ready:
                self.start(name)
                del waiting[name]
            for name in ready:
                self.await_health(name)
            healthy.update(ready)

    def start(self, name):
        service, root = self._model["services"][name], self._folder / name
        files = {one["target"]: self._model["configs"][one["source"]]["content"] for one in service.get("configs", ())}
        for one in service.get("secrets", ()):
            files[one["target"]] = self._variables[self._model["secrets"][one["source"]]["environment"]]
        for target, text in files.items():
            (path := Path(f"{root}{target}")).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(self._inside(name, text))
        for target in ["/tmp", *self._volumes(name)]:
            Path(f"{root}{target}").mkdir(parents=True, exist_ok=True)
        with open(self._folder / f"{name}.log", "a") as log:
            options = self._options(name) | {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.processes[name] = subprocess.Popen(self._argv(name, service["command"]), **options)

    def is_healthy(self, name):
        kind, *words = self._model["services"][name]["healthcheck"]["test"]
        argv = self._argv(name, words if kind == "CMD" else ["sh", "-c", *words])
        done = subprocess.run(argv, capture_output=True, text=True, **self._options(name))
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode == 0

    def await_health(self, name):
        process = self.processes[name]
        wait_for(lambda: process.poll() is not None or self.is_healthy(name), f"{name} to be healthy", 150, 0.3)
        assert process.poll() is None, self.log(name)

    def log(self, name):
        return (self._folder / f"{name}.log").read_text()

    def close(self):
        for process in reversed(self.processes.values()):
            process.kill()
            process.wait()

    def _volumes(self, name):
        return [one["target"] for one in self._model["services"][name].get("volumes", ()) if one["type"] == "volume"]

    def _inside(self, name, text):
        service = self._model["services"][name]
        paths = [one["target"] for kind in ("configs", "secrets") for one in service.get(kind, ())]
        for path in [*paths, *self._volumes(name)]:
            text = re.sub(rf"(?<!\S){re.escape(path)}(?!\S)", f"{self._folder / name}{path}", text)
        return self.on_loopback(text)

    def _argv(self, name, words):
        """As the images have them."""
        programs = {"redis-server": [self._programs["redis"]]}
        programs["rabbitmq-server"] = rabbitmq_server.command(self._programs["rabbitmq"])
        programs |= {"pilotq": [sys.executable, "-P", "-m", "pilotq"], "python": [sys.executable]}
        copied = re.findall(r"^COPY (?:--\S+ )*(compose/\S+) (\S+)$", (ROOT / "compose/Dockerfile").read_text(), re.M)
        sources = {target: str(ROOT / source) for source, target in copied}
        first, *rest = (sources.get(word) or self._inside(name, word) for word in words)
        return [*programs.get(first, [first]), *rest]

    def _options(self, name):
        root, service = self._folder / name, self._model["services"][name]
        env = self._env | {"PATH": f"{Path(self._programs['redis']).parent}{os.pathsep}{self._path}"}
        for key, value in service.get("environment", {}).items():
            env[key] = f"{root}{value}" if value.startswith("/") else self.on_loopback(value)
        if "PILOTQ_CONFIG" in service.get("environment", {}):  # In containers, it has one path for all of them.
            env["PILOTQ_CONFIG"] = f"{self._folder / 'scheduler'}{service['environment']['PILOTQ_CONFIG']}"
        if name == "rabbitmq":  # with no epmd, which would outlive the test
            env |= rabbitmq_server.environment(self._path, 2)
            env["RABBITMQ_CONFIG_FILES"] = f"{root}/etc/rabbitmq/conf.d"
            return {"env": env, "cwd": f"{root}/var/lib/rabbitmq"}
        return {"env": env, "cwd": root}
