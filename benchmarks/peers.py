"""Times one peer in a process of its own, with its workers already up, and prints the seconds.

python -m benchmarks.peers PEER {commands,sleeps,chain,calls,graph} COUNT SLOTS [COMMAND...]
"""

import contextlib
import functools
import os
import random
import shlex
import shutil
import subprocess
import sys
import tempfile
import time


def combine(a, b):
    return (a + b) % 1009


def graph(submit, count):
    """Layers of 100 calls, each of which takes the values of two in the layer before."""
    layer = plain = list(range(min(count, 100)))
    for _ in range(count // len(layer)):
        layer = [submit(layer[index - 1], layer[index]) for index in range(len(layer))]
        plain = [combine(plain[index - 1], plain[index]) for index in range(len(plain))]
    assert [future.result() for future in layer] == plain


@contextlib.contextmanager
def xargs(slots, argv):
    def commands(count):
        subprocess.run(["xargs", f"-P{slots}", "-I@", *argv], input=b"x\n" * count, check=True)

    yield {"commands": commands}


@contextlib.contextmanager
def hyperqueue(slots, argv):
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    with LocalCluster(worker_config=WorkerConfig(cores=slots)) as cluster:
        client = cluster.client()

        def commands(count):
            job = Job()
            for _ in range(count):
                job.program(argv, stdout=None, stderr=None)
            client.wait_for_jobs([client.submit(job)])

        def sleeps(count):
            job, rng, is_warming_up = Job(), random.Random(1), count <= 2 * slots
            for _ in range(count):
                job.program(["sleep", "0" if is_warming_up else f"{rng.uniform(1, 3):.3f}"], stdout=None, stderr=None)
            client.wait_for_jobs([client.submit(job)])

        yield {"commands": commands, "sleeps": sleeps}


@contextlib.contextmanager
def taskvine(slots, argv):
    """It runs under the Python beside `vine_worker`. Its manager has no setting to listen on loopback alone."""
    from ndcctools import taskvine as vine

    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)  # It has a network namespace of its own.
    manager = vine.Manager(port=0)
    sizes = [f"--cores={slots}", "--memory=4000", "--disk=4000", "--workspace=worker"]

    def commands(count):
        for _ in range(count):
            task = vine.Task(shlex.join(argv))
            task.set_cores(1)
            manager.submit(task)
        while not manager.empty():
            task = manager.wait(5)
            assert task is None or task.successful()

    with subprocess.Popen(["vine_worker", *sizes, "127.0.0.1", str(manager.port)], stdout=sys.stderr) as worker:
        try:
            yield {"commands": commands}
        finally:
            worker.terminate()


@contextlib.contextmanager
def parsl(slots, argv, prefetch=0):
    import parsl
    from parsl.executors import HighThroughputExecutor
    from parsl.providers import LocalProvider

    executor = HighThroughputExecutor(
        address="127.0.0.1",
        max_workers_per_node=slots,
        cores_per_worker=0.01,
        prefetch_capacity=prefetch,
        provider=LocalProvider(init_blocks=1, max_blocks=1),
    )

    @parsl.python_app
    def call(argv, after=None):
        import subprocess

        return subprocess.check_call(argv)

    @parsl.python_app
    def nothing():
        pass

    def chain(count):
        last = None
        for _ in range(count):
            last = call(argv, last)
        last.result()

    with parsl.load(parsl.Config(executors=[executor], usage_tracking=0, initialize_logging=False)):
        yield {
            "commands": lambda count: [future.result() for future in [call(argv) for _ in range(count)]],
            "calls": lambda count: [future.result() for future in [nothing() for _ in range(count)]],
            "chain": chain,
            "graph": functools.partial(graph, parsl.python_app(combine)),
        }


def parsl_prefetching(slots, argv):
    """Parsl's setting for many short tasks."""
    return parsl(slots, argv, prefetch=4 * slots)


@contextlib.contextmanager
def dask(slots, argv):
    from distributed import Client, LocalCluster

    with (
        LocalCluster(n_workers=1, threads_per_worker=slots, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        yield {
            "commands": lambda count: client.gather(client.map(subprocess.check_call, [argv] * count, pure=False)),
            "calls": lambda count: client.gather(client.map(lambda _: None, range(count), pure=False)),
            "graph": functools.partial(graph, functools.partial(client.submit, combine, pure=False)),
        }


@contextlib.contextmanager
def executor(slots, argv):
    """pilotq's own, here so that it is timed in the very same way. Its settings are those of $PILOTQ_CONFIG."""
    from pilotq import Executor

    def nothing():
        pass

    with Executor() as pool:
        yield {
            "calls": lambda count: [future.result() for future in [pool.submit(nothing) for _ in range(count)]],
            "graph": functools.partial(graph, functools.partial(pool.submit, combine)),
        }


PEERS = {peer.__name__: peer for peer in (xargs, hyperqueue, parsl, parsl_prefetching, dask, taskvine, executor)}


def seconds(peer, kind, count, slots, argv=(), env=None):
    python = [sys.executable]
    if peer == "taskvine":
        python = ["unshare", "-rn", os.path.join(os.path.dirname(shutil.which("vine_worker")), "python")]
    command = [*python, os.path.abspath(__file__), peer, kind, str(count), str(slots), *argv]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{peer} failed: {done.stderr[-2000:]}")
    return float(done.stdout.split()[-1])


def main(peer, kind, count, slots, *argv):
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        with PEERS[peer](int(slots), list(argv)) as kinds:
            # Enough that every worker has started and has had a task.
            kinds[kind](2 * int(slots))
            began = time.perf_counter()
            kinds[kind](int(count))
            elapsed = time.perf_counter() - began
        print(elapsed)


if __name__ == "__main__":
    main(*sys.argv[1:])
