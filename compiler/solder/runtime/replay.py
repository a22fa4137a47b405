"""Replays a module's launches as one CUDA graph.

Nothing shows but the speed. Inputs that move are copied in, and results are copied out, so no call overwrites them.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from solder.frontend.torch_private import copy_each, current_stream, empty_on_gpu, reinterpret, storage_identity
from solder.runtime import tensors

Module = Callable[[list[Any]], Sequence[Any]]

# Each recording keeps the memory of its intermediate results.
_MOST_RECORDINGS = 8
# The host's seconds for a launch, for a replay and for a tensor that is copied, and the bytes copied in a second.
_LAUNCH, _REPLAY, _COPY, _COPY_RATE = 6e-6, 20e-6, 2e-6, 1.2e12


def _copy(destinations: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """In one launch for each dtype."""
    groups: dict[torch.dtype, tuple[list[Tensor], list[Tensor]]] = defaultdict(lambda: ([], []))
    for destination, source in zip(destinations, sources, strict=True):
        groups[source.dtype][0].append(destination)
        groups[source.dtype][1].append(source)
    for group in groups.values():
        copy_each(*group)


class _Recording:
    def __init__(self, module: Module, args: Sequence[Any], moving: Collection[int]) -> None:
        with torch.inference_mode(False):
            self.stages = {at: tensors.span(args[at], 0, args[at].shape, args[at].stride()).clone() for at in moving}
        inputs = list(args)
        for place, stage in self.stages.items():
            inputs[place] = reinterpret(stage, tuple(args[place].shape), args[place].stride(), 0)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            self.graph.capture_begin(capture_error_mode="thread_local")
            try:
                outputs = module(list(inputs))
            finally:
                self.graph.capture_end()
        self.results: list[Tensor] = []
        """Each storage that the graph returns, whole."""
        known = {storage_identity(item): place for place, item in enumerate(inputs) if isinstance(item, Tensor)}
        self.outputs = [self._locate(item, inputs, known) for item in outputs]

    def _locate(self, output: Any, inputs: list[Any], known: dict[int, int]) -> tuple[int | None, Any]:
        """A place among the inputs followed by the results, and a layout there. Or no place, and the output itself."""
        if not isinstance(output, Tensor):
            return None, output
        same = next((place for place, item in enumerate(inputs) if item is output), None)
        if same is not None:
            return same, None
        place = known.setdefault(storage_identity(output), len(inputs) + len(self.results))
        if place == len(inputs) + len(self.results):
            self.results.append(tensors.whole_storage(output))
        start = inputs[place].storage_offset() if place < len(inputs) else 0
        return place, (tuple(output.shape), output.stride(), output.storage_offset() - start)

    def __call__(self, args: list[Any]) -> Sequence[Any]:
        sources = [reinterpret(args[place], tuple(stage.shape), (1,), 0) for place, stage in self.stages.items()]
        _copy(list(self.stages.values()), sources)
        self.graph.replay()
        fresh = [empty_on_gpu(tuple(result.shape), (1,), result.dtype) for result in self.results]
        _copy(fresh, self.results)
        outputs = []
        for place, layout in self.outputs:
            if place is None:
                outputs.append(layout)
            elif place < len(args):
                outputs.append(tensors.view(args[place], *layout) if layout else args[place])
            else:
                outputs.append(reinterpret(fresh[place - len(args)], *layout))
        return outputs


@dataclass
class _Situation:
    """What is known of the calls with one set of sizes and layouts, on one thread and stream."""

    addresses: dict[int, int]
    """Of the inputs that have never moved, by position."""
    moving: set[int] = field(default_factory=set)
    recording: _Recording | None = None
    hopeless: bool = False


class Replayer:
    """The first call in each situation runs as usual. The second shows which inputs move, and is recorded."""

    def __init__(self, module: Module, launches: int, updated: Collection[int], device: torch.device) -> None:
        self.module, self.launches, self.updated, self.device = module, launches, set(updated), device
        self.situations: dict[object, _Situation] = {}
        self.recordings = 0

    def __call__(self, args: list[Any]) -> Sequence[Any]:
        layouts = tuple([(item.shape, item.stride()) if isinstance(item, Tensor) else item for item in args])
        key = threading.get_ident(), current_stream(self.device.index), layouts
        situation = self.situations.get(key)
        if situation is None and len(self.situations) < 8 * _MOST_RECORDINGS:
            addresses = {place: item.data_ptr() for place, item in enumerate(args) if isinstance(item, Tensor)}
            usable = all(address and args[place].device == self.device for place, address in addresses.items())
            self.situations[key] = _Situation(addresses, hopeless=not usable)
        if situation is None or situation.hopeless or torch.cuda.is_current_stream_capturing():
            return self.module(args)
        with torch.cuda.device(self.device):
            moved = [place for place, address in situation.addresses.items() if args[place].data_ptr() != address]
            if moved or not situation.recording:
                self._record(situation, args, moved)
            return situation.recording(args) if situation.recording else self.module(args)

    def _record(self, situation: _Situation, args: list[Any], moved: Sequence[int]) -> None:
        situation.moving.update(moved)
        situation.addresses = {place: address for place, address in situation.addresses.items() if place not in moved}
        situation.recording, situation.hopeless = None, True
        staged = [args[place] for place in situation.moving]
        if self.recordings < _MOST_RECORDINGS and self.updated.isdisjoint(moved) and self._pays(staged):
            self.recordings += 1
            recording = _Recording(self.module, args, situation.moving)
            on_device = all(result.device == self.device for result in recording.results)
            if on_device and self._pays([*staged, *recording.results]):
                situation.recording, situation.hopeless = recording, False

    def _pays(self, copied: Sequence[Tensor]) -> bool:
        return self.launches * _LAUNCH > _REPLAY + sum(_COPY + tensor.nbytes / _COPY_RATE for tensor in copied)
