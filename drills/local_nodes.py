"""A real Ray cluster of several nodes, all on this machine's loopback address. Each has a disk of its own."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import PIPE
from tempfile import mkdtemp

from kernelwatch.gate.workspace import cleaning_up
from kernelwatch.tasks.cluster.local import local_variables, start_local

_CLIENT_PORT = "CLIENT_PORT"
_STORE_BYTES = 100 << 20


@dataclass
class LocalNodes:
    variables: Mapping[str, str] = field(default_factory=local_variables)
    """What a process needs to join."""
    address: str = ""
    _running: dict[str, ExitStack] = field(default_factory=dict)

    def add(self, name: str, gpus: int, variables: Mapping[str, str] = {}) -> None:
        """The first is the head. A benchmark finds the name in NODE. The GPUs need not exist."""
        folder, held = Path(mkdtemp(prefix="node-", dir="/tmp")), self._running.setdefault(name, ExitStack())
        started = held.enter_context(ExitStack())
        mark = held.enter_context(cleaning_up(folder))
        own = {"NODE": name, "KERNELWATCH_CACHE_DIR": str(folder), "KERNELWATCH_LOCK_DIR": str(folder), mark: "1"}
        inherited = {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"}
        environment = {**inherited, **self.variables, **own, **variables}
        command = [sys.executable, "-P", __file__, str(folder), str(gpus), self.address]
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(command, cwd="/", env=environment, stdin=PIPE, stdout=PIPE, stderr=log)
        started.enter_context(process)
        assert process.stdout
        self.address = process.stdout.readline().decode().strip()
        if not self.address:
            raise RuntimeError(f"the node {name} did not start:\n{(folder / 'log').read_text()}")

    def kill(self, name: str) -> None:
        """With SIGKILL, and its disk is lost too."""
        self._running.pop(name).close()

    def close(self) -> None:
        for name in list(reversed(self._running)):
            self.kill(name)


@contextmanager
def local_nodes(client_port: int | None = None) -> Iterator[LocalNodes]:
    """With a head that has no GPU. It serves `ray://` addresses at `client_port`."""
    nodes = LocalNodes()
    try:
        # With gRPC's fork handlers, Ray's client server now and then loses the process that it starts for a client.
        nodes.add("head", 0, {_CLIENT_PORT: str(client_port or ""), "GRPC_ENABLE_FORK_SUPPORT": "0"})
        yield nodes
    finally:
        nodes.close()


def _serve(folder: Path, gpus: int, head: str) -> None:
    """`ray start` would listen on every interface, and report that it was started."""
    from ray._private import worker
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    if head:
        ports = dict.fromkeys(["node_manager_port", "min_worker_port", "max_worker_port"], 0)
        resources = {"num_cpus": max(gpus, 1), "num_gpus": gpus, "resources": {"TPU": 0}}
        disk = {"temp_dir": str(folder), "object_store_memory": _STORE_BYTES}
        Node(RayParams(gcs_address=head, include_log_monitor=False, **ports, **resources, **disk), head=False)
    else:
        head = start_local(folder, cpus=0, gpus=gpus)
    if port := os.environ.get(_CLIENT_PORT):
        worker._global_node._ray_params.ray_client_server_port = int(port)
        worker._global_node.start_ray_client_server()
    print(head, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
