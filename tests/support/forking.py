"""Runs pilotq's commands in forks of one process that has imported them, which takes a fifth of the time.

A fork has that process's interpreter options and process attributes, so `Lab.run` uses it only for plain calls.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import pkgutil
import runpy
import signal
import socket
import subprocess
import sys
import threading

# The interpreter reads these as it starts.
_FIXED = ("PYTHON", "LC_", "LANG", "TZ", "LD_", "TMPDIR")
_IMPORTED = ("pilotq.cli.commands", "pilotq.client", "pilotq.scheduler", "pilotq.lrm")
_MOST_BYTES = 1 << 17
_BOOT_ENV = dict(os.environ)
_asking = threading.Lock()


def is_possible(argv, env):
    def fixed(variables):
        return {name: value for name, value in variables.items() if name.startswith(_FIXED)}

    return fixed(env) == fixed(_BOOT_ENV) and len(json.dumps([argv, env])) < _MOST_BYTES // 2


def run(argv, *, cwd, env, timeout):
    """Like `subprocess.run` of `pilotq ARGV` with text output captured."""
    ours, theirs = socket.socketpair()
    (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe()
    with _asking:
        request = json.dumps({"argv": argv, "cwd": str(cwd), "env": env}).encode()
        socket.send_fds(_server(), [request], [their_stdout, their_stderr, theirs.fileno()])
    theirs.close()
    os.close(their_stdout)
    os.close(their_stderr)
    outputs = {}
    readers = [threading.Thread(target=_read, args=(one, outputs), daemon=True) for one in (stdout, stderr)]
    for reader in readers:
        reader.start()
    ours.settimeout(timeout)
    with ours, ours.makefile() as answers:
        pid = int(answers.readline())
        try:
            status = int(answers.readline())
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            raise
    for reader in readers:
        reader.join()
    return subprocess.CompletedProcess(argv, status, outputs[stdout], outputs[stderr])


def _read(descriptor, outputs):
    with open(descriptor) as file:
        outputs[descriptor] = file.read()


@functools.cache
def _server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        argv = [sys.executable, "-P", __file__, str(theirs.fileno())]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        server = subprocess.Popen(argv, env=_BOOT_ENV, pass_fds=[theirs.fileno()], **pipes)
    atexit.register(server.communicate)
    atexit.register(ours.close)
    return ours


def _serve(channel):
    """Returns only in a fork, with its request."""
    for package in map(importlib.import_module, _IMPORTED):
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not found.name.endswith(("__main__", ".tables.workbook")):
                importlib.import_module(found.name)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, descriptors, _, _ = socket.recv_fds(channel, _MOST_BYTES, 3)
        if not request:
            os._exit(0)
        if not os.fork():
            channel.close()
            _fork_command(*descriptors)
            return json.loads(request)
        for descriptor in descriptors:
            os.close(descriptor)


def _fork_command(stdout, stderr, answers):
    """Returns in the command's process. Its parent reports its id, and then its exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := os.fork():
        os.write(answers, b"%d\n" % pid)
        os.write(answers, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    for descriptor in (stdout, stderr, answers):
        os.close(descriptor)


if __name__ == "__main__":
    command = _serve(socket.socket(fileno=int(sys.argv[1])))
    os.chdir(command["cwd"])
    os.environ.clear()
    os.environ.update(command["env"])
    sys.argv[1:] = command["argv"]
    runpy.run_module("pilotq", run_name="__main__", alter_sys=True)
