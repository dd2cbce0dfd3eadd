"""Stands in for the kubelets of a private Kubernetes. It starts each pod's command as a process of this machine.

As in a container, the command is process 1 of its own namespace, has the pod's host name, user, variables and volumes,
gets TERM when the pod is deleted or past its deadline, and takes all its processes with it when it ends.
Every image is this machine's files, and one with "missing" in its name can't be pulled. The network is this machine's,
and no limit is enforced. Only a pod's first container runs, and it is never restarted.
"""

import base64
import contextlib
import json
import os
import re
import shlex
import signal
import ssl
import subprocess
import sys
import time
import urllib.request
from pathlib import Path


class Api:
    def __init__(self, kubeconfig):
        config = json.loads(Path(kubeconfig).read_text())
        cluster = config["clusters"][0]["cluster"]
        self._server, self._token = cluster["server"], config["users"][0]["user"]["token"]
        tls = ssl.create_default_context(cafile=cluster["certificate-authority"])
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )

    def __call__(self, method, path, body=None):
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": f"application/{kind}"}
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(f"{self._server}/api/v1/{path}", data, headers, method=method)
        with self._opener.open(request, timeout=10) as response:
            return json.load(response)


class Pod:
    def __init__(self, api, record, image_path):
        self._api, self._image_path = api, image_path
        self._meta, self._spec = record["metadata"], record["spec"]
        self._container = self._spec["containers"][0]
        self._space = f"namespaces/{self._meta['namespace']}"
        self._path = f"{self._space}/pods/{self._meta['name']}"
        self._folder = Path("private", "pods", self._meta["uid"]).absolute()
        self._folder.mkdir(parents=True)
        self._began = time.monotonic()
        self._process = self._kill_at = self._reported = self._complaint = None
        self._cause = {}

    def step(self, record):
        is_deleted = "deletionTimestamp" in record["metadata"]
        if time.monotonic() - self._began > record["spec"].get("activeDeadlineSeconds", 1e9) and not self._kill_at:
            message = "Pod was active on the node longer than the specified deadline"
            self._cause = {"phase": "Failed", "reason": "DeadlineExceeded", "message": message}
        if is_deleted or self._cause:
            self._stop(record["metadata"].get("deletionGracePeriodSeconds"))
        elif not self._process:
            self._start()
        if self._process and self._process.poll() is None:
            self._report("Running", {"running": {}})
        elif self._process or self._kill_at:
            code = self._process.returncode if self._process else 137
            ended = {"exitCode": 128 - code if code < 0 else code, "reason": "Error" if code else "Completed"}
            self._report("Failed" if code else "Succeeded", {"terminated": ended}, **self._cause)
            if is_deleted:
                self._api("DELETE", f"{self._path}?gracePeriodSeconds=0")

    def kill(self):
        if self._process:
            self._signal(signal.SIGKILL)
            self._process.wait()

    def _stop(self, grace):
        if not self._kill_at:
            # A kubelet gives every container at least two seconds.
            grace = self._spec["terminationGracePeriodSeconds"] if grace is None else max(grace, 2)
            self._kill_at = time.monotonic() + grace
            self._signal(signal.SIGTERM)
        elif time.monotonic() > self._kill_at:
            self._signal(signal.SIGKILL)

    def _signal(self, number):
        if self._process and self._process.poll() is None:
            # The process is unshare, whose one child is the pod's process 1.
            for pid in subprocess.getoutput(f"ps -o pid= --ppid {self._process.pid}").split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), number)

    def _start(self):
        container, image = self._container, self._container["image"]
        if "missing" in image:
            waiting = {"reason": "ImagePullBackOff", "message": f'Back-off pulling image "{image}"'}
            self._report("Pending", {"waiting": waiting})
            return
        try:
            mounts = [self._mount(mount) for mount in container.get("volumeMounts", ())]
        except LookupError as error:
            self._report("Pending", {"waiting": {"reason": "ContainerCreating"}})
            self._complain("FailedMount", str(error))
            return
        host, user = self._spec.get("hostname", self._meta["name"]), self._spec.get("securityContext", {})
        env = {"PATH": self._image_path, "HOME": os.environ["HOME"], "HOSTNAME": host}
        env |= {one["name"]: one.get("value", "") for one in container.get("env", ())}
        ids = [f"--reuid={user.get('runAsUser', 0)}", f"--regid={user.get('runAsGroup', 0)}", "--clear-groups"]
        words = [*container["command"], *container.get("args", ())]
        words = [re.sub(r"\$\$|\$\((\w+)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", word) for word in words]
        # Mount points are made under a private /run, so that none is left on this machine.
        lines = ["mount -t tmpfs run /run", f"hostname {host}", *mounts, "cd /", 'exec setpriv "$@"']
        apart = ["unshare", "--pid", "--uts", "--mount-proc", "--kill-child", "sh", "-ec", "\n".join(lines), "pod"]
        with open(f"log/pod-{self._meta['name']}.log", "a") as log:
            self._process = subprocess.Popen([*apart, *ids, *words], env=env, stdout=log, stderr=log)

    def _mount(self, mount):
        """Returns a line for the shell. Raises LookupError, with a kubelet's words, if the volume is not there."""
        volume = next(one for one in self._spec["volumes"] if one["name"] == mount["name"])
        source = self._folder / volume["name"]
        source.mkdir(exist_ok=True)
        if claim := volume.get("persistentVolumeClaim"):
            bound = self._api("GET", f"{self._space}/persistentvolumeclaims/{claim['claimName']}")["spec"]["volumeName"]
            source = self._api("GET", f"persistentvolumes/{bound}")["spec"]["hostPath"]["path"]
        elif secret := volume.get("secret"):
            for name, text in self._api("GET", f"{self._space}/secrets/{secret['secretName']}")["data"].items():
                (source / name).write_bytes(base64.b64decode(text))
                (source / name).chmod(secret["defaultMode"])
        elif "hostPath" in volume and not os.path.isdir(source := volume["hostPath"]["path"]):
            failed = f'MountVolume.SetUp failed for volume "{volume["name"]}"'
            raise LookupError(f"{failed} : hostPath type check failed: {source} is not a directory")
        target = mount["mountPath"]
        return shlex.join(["mount", *["--mkdir"] * target.startswith("/run/"), "--bind", str(source), target])

    def _report(self, own_phase, state, **cause):
        container = {"name": self._container["name"], "image": self._container["image"], "imageID": ""}
        container |= {"ready": own_phase == "Running", "restartCount": 0, "state": state}
        status = {"phase": own_phase, "containerStatuses": [container]} | cause
        if status != self._reported:
            self._api("PATCH", f"{self._path}/status", {"status": status})
            self._reported = status

    def _complain(self, reason, message):
        if message != self._complaint:
            about = {"kind": "Pod", **{key: self._meta[key] for key in ("name", "namespace", "uid")}}
            event = {"metadata": {"generateName": f"{self._meta['name']}."}, "involvedObject": about, "type": "Warning"}
            self._api("POST", f"{self._space}/events", event | {"reason": reason, "message": message})
            self._complaint = message


def register(api, nodes, cpus, memory):
    for number in range(1, nodes + 1):
        name, has = f"node{number}", {"cpu": cpus, "memory": f"{memory}Mi", "pods": "110"}
        has |= {"nvidia.com/gpu": "2"} if number == 1 else {}
        status = {"capacity": has, "allocatable": has, "conditions": [{"type": "Ready", "status": "True"}]}
        api("POST", "nodes", {"metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}}, "status": status})


def main(kubeconfig, nodes, cpus, memory, image_path):
    api, pods = Api(kubeconfig), {}
    register(api, int(nodes), cpus, memory)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        while True:
            time.sleep(0.2)
            try:
                listed = api("GET", "pods?fieldSelector=spec.nodeName!=")["items"]
            except OSError:  # Pods run on while the API server is down.
                continue
            records = {record["metadata"]["uid"]: record for record in listed}
            for uid in pods.keys() - records.keys():
                pods.pop(uid).kill()
            for uid, record in records.items():
                pods[uid] = pods.get(uid) or Pod(api, record, image_path)
                try:
                    pods[uid].step(record)
                except OSError as error:
                    print(record["metadata"]["name"], error, flush=True)
    finally:
        for pod in pods.values():
            pod.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
