"""The fingerprint of a call from its CUDA graph: all that a replay does, so equal ones prove equal work."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

import torch

from kernelwatch.fingerprint import Fingerprint, Launch
from kernelwatch.measure.fingerprint.attributes import WINDOW
from kernelwatch.measure.fingerprint.checksum import checksum
from kernelwatch.measure.fingerprint.driver import Driver, DriverError, Node
from kernelwatch.measure.fingerprint.extensions import kernel_finder
from kernelwatch.measure.fingerprint.loaded import Loaded, loaded_kernels
from kernelwatch.measure.fingerprint.roles import ALLOCATOR_ALIGNMENT, Roles
from kernelwatch.measure.fingerprint.survey import Survey
from kernelwatch.measure.graphs import pool_segments
from kernelwatch.measure.rotation import Rotation
from kernelwatch.measure.tensors import Arguments, tensors_in


def captured_fingerprint(survey: Survey, timed: torch.cuda.CUDAGraph, rotation: Rotation) -> Fingerprint:
    """`timed` holds a run of the rotation."""
    if survey.error:
        raise DriverError(survey.error)
    driver = Driver()
    nodes = driver.nodes(timed.raw_cuda_graph())
    loaded = [replace(one, describe=cache(one.describe)) for one in loaded_kernels()]
    roles = Roles(_storages(rotation.sets[0]), survey.scratch, driver.is_memory)
    launches, context = graph_launches(survey.first, loaded, roles), driver.context()
    timed_roles = Roles(_storages(rotation.sets), pool_segments(timed.pool()), driver.is_memory, numbered=False)
    sample = graph_launches(nodes, loaded, timed_roles)
    known = context is not None and all(launch.arguments is not None for launch in sample)
    provable = known and survey.alike and repeats(survey.first, nodes, rotation.calls)
    return Fingerprint(
        launches if provable else tuple(replace(launch, arguments=None) for launch in launches),
        checksum(rotation.pristine),
        layout=layout(rotation.sets[0]),
        buffers=roles.buffers,
        context=context,
        period=survey.period,
        sample=sample_digest(sample) if provable else None,
        is_serial=all(place - 1 in node.after for place, node in enumerate(nodes) if place),
    )


def repeats(call: Sequence[Node], sample: Sequence[Node], calls: int) -> bool:
    """Whether one call stands for all those that are timed. It does not if some do extra work, or skip theirs."""
    one, all_of_them = (Counter((n.function, n.name, n.grid, n.block) for n in nodes) for nodes in (call, sample))
    return all_of_them == {launch: count * calls for launch, count in one.items()}


def graph_launches(nodes: Iterable[Node], loaded: Sequence[Loaded], roles: Roles) -> tuple[Launch, ...]:
    describers = {(one.function, one.name): one.describe for one in loaded}
    launches, find_kernel = [], kernel_finder()
    for node in nodes:
        describe = describers.get((node.function, node.name))
        kernel, arguments = (describe(), roles.of(node.arguments)) if describe else (find_kernel(node.name), None)
        attributes = node.attributes
        if attributes is None or kernel.variables:
            arguments = None
        if attributes and node.window:
            start = roles.of([node.window])
            arguments = arguments if start else None
            attributes = (*attributes, (f"{WINDOW.title}'s start", start[0] if start else "other memory"))
        launches.append(Launch(kernel, node.grid, node.block, node.shared, arguments, node.after, attributes))
    return tuple(launches)


def sample_digest(launches: Iterable[Launch]) -> str:
    """One call shows neither what later ones pass, nor how each waits for the one before."""
    return _digest([vars(launch) | {"kernel": launch.kernel.code} for launch in launches])


def layout(arguments: Arguments) -> str:
    """A hash of how the tensors lie in memory, and of which share it."""
    storages, facts = _storages(arguments), []
    for tensor, storage in zip(tensors_in(arguments), storages, strict=True):
        view = tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
        alignment = storage.start % ALLOCATOR_ALIGNMENT if tensor.is_cuda else None
        facts.append((view, len(storage), storages.index(storage), alignment))
    return _digest(facts)


def _storages(value: object) -> list[range]:
    storages = [tensor.untyped_storage() for tensor in tensors_in(value)]
    return [range(storage.data_ptr(), storage.data_ptr() + storage.nbytes()) for storage in storages]


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
