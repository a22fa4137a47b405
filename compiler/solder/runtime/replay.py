"""Replays a module's launches as one CUDA graph.

Inputs whose addresses change are copied into static buffers. Results are copied out, so no later call overwrites them.
"""

import threading
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from solder.frontend.capture import Runner
from solder.frontend.torch_private import copy_each, current_stream, empty_on_gpu, reinterpret, storage_identity
from solder.runtime import tensors

# Each captured graph keeps the memory of its intermediate results.
_MAX_CAPTURES = 8
_MAX_CALL_STATES = 64
# Rough costs, which only decide whether a capture pays.
_LAUNCH_SECONDS = 6e-6
_REPLAY_SECONDS = 20e-6
_COPY_SECONDS = 2e-6
_COPY_BYTES_PER_SECOND = 1.2e12


def _copy(destinations: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """In one launch for each dtype."""
    groups: dict[torch.dtype, tuple[list[Tensor], list[Tensor]]] = defaultdict(lambda: ([], []))
    for destination, source in zip(destinations, sources, strict=True):
        groups[source.dtype][0].append(destination)
        groups[source.dtype][1].append(source)
    for group in groups.values():
        copy_each(*group)


class _CapturedGraph:
    def __init__(self, module: Runner, args: Sequence[Any], moving: Collection[int]) -> None:
        self.static_inputs: dict[int, Tensor] = {}
        inputs = list(args)
        for position in moving:
            shape, strides = tuple(args[position].shape), args[position].stride()
            with torch.inference_mode(False):
                self.static_inputs[position] = tensors.span(args[position], 0, shape, strides).clone()
            inputs[position] = reinterpret(self.static_inputs[position], shape, strides, 0)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            self.graph.capture_begin(capture_error_mode="thread_local")
            try:
                outputs = module(list(inputs))
            finally:
                self.graph.capture_end()
        self.results: list[Tensor] = []
        """Each storage that the graph returns, whole."""
        known = {storage_identity(item): position for position, item in enumerate(inputs) if isinstance(item, Tensor)}
        self.outputs = [self._locate(item, inputs, known) for item in outputs]

    def _locate(self, output: Any, inputs: list[Any], known: dict[int, int]) -> tuple[int | None, Any]:
        """(position in `inputs + self.results`, layout there or None for an input itself), or (None, a non-tensor)."""
        if not isinstance(output, Tensor):
            return None, output
        same = next((position for position, item in enumerate(inputs) if item is output), None)
        if same is not None:
            return same, None
        identity = storage_identity(output)
        if identity not in known:
            known[identity] = len(inputs) + len(self.results)
            self.results.append(tensors.whole_storage(output))
        position = known[identity]
        start = inputs[position].storage_offset() if position < len(inputs) else 0
        return position, (tuple(output.shape), output.stride(), output.storage_offset() - start)

    def __call__(self, args: list[Any]) -> Sequence[Any]:
        sources = [reinterpret(args[at], tuple(static.shape), (1,), 0) for at, static in self.static_inputs.items()]
        _copy(list(self.static_inputs.values()), sources)
        self.graph.replay()
        fresh = [empty_on_gpu(tuple(result.shape), (1,), result.dtype) for result in self.results]
        _copy(fresh, self.results)
        outputs = []
        for position, layout in self.outputs:
            if position is None:
                outputs.append(layout)
            elif position < len(args):
                outputs.append(tensors.view(args[position], *layout) if layout else args[position])
            else:
                outputs.append(reinterpret(fresh[position - len(args)], *layout))
        return outputs


@dataclass
class _CallState:
    """What is known of the calls with one set of sizes and layouts, on one thread and stream."""

    addresses: dict[int, int]
    """By position, the addresses of the inputs that have never moved."""
    moving: set[int] = field(default_factory=set)
    captured: _CapturedGraph | None = None
    never_capture: bool = False


class Replayer:
    """The first call with given layouts runs as usual. The second shows which inputs move, and is captured."""

    def __init__(self, module: Runner, launches: int, mutated_inputs: Collection[int], device: torch.device) -> None:
        self.module, self.launches, self.mutated_inputs, self.device = module, launches, set(mutated_inputs), device
        self.states: dict[object, _CallState] = {}
        self.captures = 0

    def __call__(self, args: list[Any]) -> Sequence[Any]:
        layouts = tuple([(item.shape, item.stride()) if isinstance(item, Tensor) else item for item in args])
        key = threading.get_ident(), current_stream(self.device.index), layouts
        state = self.states.get(key)
        if state is None and len(self.states) < _MAX_CALL_STATES:
            addresses = {position: item.data_ptr() for position, item in enumerate(args) if isinstance(item, Tensor)}
            usable = all(address and args[position].device == self.device for position, address in addresses.items())
            self.states[key] = _CallState(addresses, never_capture=not usable)
        if state is None or state.never_capture or torch.cuda.is_current_stream_capturing():
            return self.module(args)
        with torch.cuda.device(self.device):
            moved = [position for position, address in state.addresses.items() if args[position].data_ptr() != address]
            if moved or not state.captured:
                self._capture(state, args, moved)
            return state.captured(args) if state.captured else self.module(args)

    def _capture(self, state: _CallState, args: list[Any], moved: Sequence[int]) -> None:
        state.moving.update(moved)
        state.addresses = {position: address for position, address in state.addresses.items() if position not in moved}
        state.captured, state.never_capture = None, True  # Unless the capture below succeeds and pays.
        staged = [args[position] for position in state.moving]
        if self.captures < _MAX_CAPTURES and self.mutated_inputs.isdisjoint(moved) and self._is_worthwhile(staged):
            self.captures += 1
            captured = _CapturedGraph(self.module, args, state.moving)
            on_device = all(result.device == self.device for result in captured.results)
            if on_device and self._is_worthwhile([*staged, *captured.results]):
                state.captured, state.never_capture = captured, False

    def _is_worthwhile(self, copied: Sequence[Tensor]) -> bool:
        copy_seconds = sum(_COPY_SECONDS + tensor.nbytes / _COPY_BYTES_PER_SECOND for tensor in copied)
        return self.launches * _LAUNCH_SECONDS > _REPLAY_SECONDS + copy_seconds
