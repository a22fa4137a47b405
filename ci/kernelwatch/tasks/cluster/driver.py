"""Ray's driver: `python -m kernelwatch.tasks.cluster.driver DESCRIPTOR`. It serves the calls on that socket.

It has a process of its own as Ray takes over signals, and exits with the status of a regression when it loses its head.
"""

import pickle
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from kernelwatch.errors import one_line
from kernelwatch.tasks.cluster.local import start_local
from kernelwatch.tasks.cluster.messages import Failure, Node

RETRIES = 3


def _probe(gpus: int) -> bytes:
    from kernelwatch.tasks.cluster.node import probe

    return pickle.dumps(probe(gpus))


def _run(job: bytes, snapshot: list[Any]) -> bytes:
    """The snapshot is in a list, or Ray would fetch it for every task."""
    from kernelwatch.tasks.cluster.node import run_job

    context = ray.get_runtime_context()
    node, device = context.get_node_id(), next(iter(context.get_accelerator_ids()["GPU"]), None)
    count = next(int(one["Resources"].get("GPU", 0)) for one in ray.nodes() if one["NodeID"] == node)
    return pickle.dumps(run_job(pickle.loads(job), node, device, count, lambda: pickle.loads(ray.get(snapshot[0]))))


class Driver:
    """Jobs, snapshots and reports pass through as bytes, which spares it the import of what they hold."""

    def __init__(self) -> None:
        self._pending: dict[Any, object] = {}
        self._snapshot: list[Any] = []
        # Ray would start a new worker for each task that has a GPU. Ours leave the GPU to their child processes.
        self._run = ray.remote(max_calls=0, max_retries=RETRIES, scheduling_strategy="SPREAD")(_run)

    def start(self, folder: Path, gpus: int) -> None:
        start_local(folder, max(gpus, 1), gpus)

    def connect(self, address: str) -> None:
        ray.init(address, log_to_driver=False)

    def nodes(self) -> list[Node]:
        alive = [(one, one["Resources"]) for one in ray.nodes() if one["Alive"]]
        return [
            Node(one["NodeID"], one["NodeManagerHostname"], int(has.get("CPU", 0)), int(has.get("GPU", 0)))
            for one, has in alive
        ]

    def probe(self, node: Node) -> None:
        there = NodeAffinitySchedulingStrategy(node.id, soft=False)
        self._pending[ray.remote(num_cpus=0, scheduling_strategy=there)(_probe).remote(node.gpus)] = node

    def load(self, snapshot: bytes) -> None:
        self._snapshot = [ray.put(snapshot)]

    def submit(self, key: object, job: bytes, cpus: int, gpus: int, avoided: list[str]) -> None:
        selector = {"ray.io/node-id": f"!in({','.join(avoided)})"} if avoided else {}
        task = self._run.options(num_cpus=cpus, num_gpus=gpus, label_selector=selector)
        self._pending[task.remote(job, self._snapshot)] = key

    def wait(self, seconds: float) -> tuple[object, Any] | None:
        """The key of one that has ended, with its result or a `Failure`."""
        for ended in ray.wait(list(self._pending), timeout=seconds)[0]:
            key = self._pending.pop(ended)
            try:
                return key, ray.get(ended)
            except RayTaskError as error:
                return key, Failure(one_line(error.cause), error.traceback_str)
            except RayError as error:
                return key, Failure(one_line(error), is_lost=True)
        return None


def serve(connection: Connection) -> None:
    driver = Driver()
    with suppress(EOFError):
        while True:
            name, arguments = connection.recv()
            try:
                answer = False, getattr(driver, name)(*arguments)
            except Exception as error:
                answer = True, one_line(error)
            connection.send(answer)
    ray.shutdown()


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
