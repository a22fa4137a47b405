"""The nodes that a run uses."""

import pickle
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import monotonic

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.gpu import visible_devices
from kernelwatch.tasks.cluster.hardware import NO_GPU, Hardware, choose_model, code_digest, describe_hardware, listed
from kernelwatch.tasks.cluster.link import Link
from kernelwatch.tasks.cluster.messages import Failure, Node

_PROBE_SECONDS = 120
_ADVICE = "install the same kernelwatch on every node"


@dataclass
class Pool:
    model: str
    """The machine name of what a task gets: a GPU, or a whole node."""
    cpus: int
    gpus: int
    """What a task asks Ray for."""
    packages: list[str]
    """Stands for what is installed on the nodes."""
    avoided: set[str]
    """Nodes with other hardware. One that joins later is tried."""

    def room_on(self, node: Node) -> int:
        if node.id in self.avoided or node.cpus < self.cpus:
            return 0
        return min(node.gpus, node.cpus // self.cpus if self.cpus else node.gpus) if self.gpus else 1


def local_devices(wanted: str | None, machine: str | None, announce: Callable[[str], None]) -> list[str]:
    """This machine's GPUs of one model, as entries of CUDA_VISIBLE_DEVICES."""
    devices = [] if wanted == NO_GPU else visible_devices()
    if not devices:
        if wanted not in (None, NO_GPU):
            raise KernelwatchError(f"--gpu {wanted} matches no GPU; this machine has none")
        return []
    models = describe_hardware(devices).gpus
    chosen = _choose(Counter(models), wanted, machine, announce)
    return [device for device, model in zip(devices, models, strict=True) if model == chosen]


def find_pool(link: Link, wanted: str | None, machine: str | None, announce: Callable[[str], None]) -> Pool:
    uses_gpus = wanted != NO_GPU
    nodes = [node for node in link.call("nodes") if (node.gpus if uses_gpus else node.cpus)]
    if not nodes:
        advice = "; to measure on its CPUs, add --gpu none" if uses_gpus else ""
        raise KernelwatchError(f"the Ray cluster has no {'GPU' if uses_gpus else 'CPU'}{advice}")
    found = _probe(link, nodes)
    models = {node: list(hardware.gpus) if uses_gpus else [hardware.host] for node, hardware in found.items()}
    for node, own in models.items():
        if len(set(own)) > 1:
            raise KernelwatchError(
                f"the node {node.name} has unlike GPUs ({listed(Counter(own))}), which Ray does not tell apart; "
                "start Ray there with CUDA_VISIBLE_DEVICES naming those of one model"
            )
    # A node whose driver is broken still offers its GPUs to Ray.
    sound = [node for node in found if found[node].host not in models[node]] or list(found)
    counts = Counter(model for node in sound for model in models[node])
    chosen = _choose(counts, wanted if uses_gpus else None, machine, announce)
    used = [node for node in found if chosen in models[node]]
    if not uses_gpus:
        # A task asks for all of a node's cores, so a node with more would run two.
        fewest = min(node.cpus for node in used)
        used = [node for node in used if node.cpus < 2 * fewest]
    cpus = min(node.cpus // len(models[node]) for node in used)
    packages = sorted({found[node].packages for node in used})
    return Pool(chosen, cpus, int(uses_gpus), packages, {node.id for node in nodes if node not in used})


def _choose(counts: Mapping[str, int], wanted: str | None, machine: str | None, announce: Callable[[str], None]) -> str:
    chosen = choose_model(counts, wanted, machine)
    if wanted is None and (others := {model: count for model, count in counts.items() if model != chosen}):
        announce(f"a run uses one kind of hardware, so it leaves out {listed(others)}; --gpu chooses a GPU's model")
    return chosen


def _probe(link: Link, nodes: list[Node]) -> dict[Node, Hardware]:
    """A node that is lost meanwhile is left out."""
    for node in nodes:
        link.call("probe", node)
    found, waiting, deadline = {}, set(nodes), monotonic() + _PROBE_SECONDS
    while waiting:
        ended = link.call("wait", max(deadline - monotonic(), 0))
        if ended is None:
            raise KernelwatchError(f"the node {waiting.pop().name} has started no task in {_PROBE_SECONDS} s")
        node, answer = ended
        waiting.remove(node)
        if isinstance(answer, Failure):
            if not answer.is_lost:
                raise KernelwatchError(f"the node {node.name} cannot run tasks ({answer.message}); {_ADVICE}")
        elif (hardware := pickle.loads(answer)).code != code_digest():
            raise KernelwatchError(f"the node {node.name} has another version of kernelwatch; {_ADVICE}")
        else:
            found[node] = hardware
    if not found:
        raise KernelwatchError("the Ray cluster has lost its nodes")
    return found
