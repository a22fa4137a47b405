"""Turns what Dynamo captured into functional ATen graphs: forward, and backward if there is one."""

import copy
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule

from solder.frontend.decompositions import decompositions
from solder.frontend.donation import mark_donated
from solder.frontend.flex import spell_out_flex_attention
from solder.frontend.mutation import drop_whole_slices, protect_saved, return_views_of_inputs
from solder.frontend.overlap import guard_overlap
from solder.frontend.randomness import partition_with_same_draws
from solder.frontend.resizing import replace_interpolate
from solder.frontend.row_masks import take_out_row_masks
from solder.frontend.saved import guard_saved, read_by_backward
from solder.frontend.scalars import skips_range_check, widen_tensors_of_numbers
from solder.frontend.sizes import bound_integer_inputs
from solder.frontend.stages import compile_in_stages, rewrites_history, with_own_code
from solder.frontend.stored import Entry, Store
from solder.frontend.strides import (
    gradient_layouts,
    keep_layout_of_updates,
    order_pooled_sequences,
)
from solder.frontend.tangents import mark_optional, without_zero_filling
from solder.frontend.torch_private import (
    aliasing_of_outputs,
    allow_retained_graphs,
    aot_autograd,
    dynamo_config,
    flex_attention_on_any_device,
    is_zero_without_memory,
    min_cut_rematerialization_partition,
    mutated_inputs,
    tree_map_only,
)

Runner = Callable[[list[Any]], Sequence[Any]]
"""Takes the inputs in one list, which it may empty so that they are freed early."""


Rewrite = Callable[[GraphModule], None]
"""Changes a whole graph in place: in training, before it is cut into its forward and backward passes."""


def capture(
    graph: GraphModule,
    inputs: Sequence[Any],
    compile_graph: Callable[[GraphModule, bool], Runner],
    rewrite: Rewrite,
    own_dropout: bool = True,
    store: Store | None = None,
) -> Any:
    """`compile_graph` is also told whether Dynamo guards the layouts of the graph's inputs.

    With a `store`, a graph that has been compiled before is loaded instead.
    """
    if skips_range_check(graph):
        return graph.forward
    widen_tensors_of_numbers(graph)
    order_pooled_sequences(graph)
    keep_layout_of_updates(graph)
    replace_interpolate(graph)
    take_out_row_masks(graph, own_dropout)
    spell_out_flex_attention(graph)
    backend = partial(_capture_whole, compile_graph=compile_graph, rewrite=rewrite, own_dropout=own_dropout)

    def compile_stage(stage: GraphModule, examples: Sequence[Any], **settings: Any) -> Any:
        return without_zero_filling(backend(stage, examples, store=store, **settings), stage)

    return compile_in_stages(graph, inputs, compile_stage)


def _capture_whole(
    graph: GraphModule,
    inputs: Sequence[Any],
    compile_graph: Callable[[GraphModule, bool], Runner],
    rewrite: Rewrite,
    own_dropout: bool,
    store: Store | None,
    is_stage: bool = False,
) -> Any:
    bound_integer_inputs(graph.graph)
    entry = Entry(store, graph, inputs)
    if found := entry.load():
        return guard_overlap(found.compiled, graph, inputs, found.mutated)
    mutated: list[int] = []
    updated_afterwards: list[int] = []
    backward: GraphModule | None = None
    results = 0
    saved_by_eager: set[int | None] = set()

    def compile_forward(aten_graph: GraphModule, examples: Sequence[Any]) -> Runner:
        mutated.extend(mutated_inputs(len(inputs)))
        updated_afterwards.extend(aliasing_of_outputs(len(inputs))[0])
        return compile_boxed(aten_graph, examples, guarded=not any(map(is_zero_without_memory, inputs)))

    def compile_inference(aten_graph: GraphModule, examples: Sequence[Any]) -> Runner:
        return_views_of_inputs(aten_graph)
        drop_whole_slices(aten_graph)
        rewrite(aten_graph)
        return compile_forward(aten_graph, examples)

    def compile_training(forward: GraphModule, examples: Sequence[Any]) -> Runner:
        """torch says what aliases what only now, not while it partitions."""
        assert backward
        allow_retained_graphs()
        return_views_of_inputs(forward)
        protect_saved(forward, backward, results)
        # A later stage or call may overwrite what a stage saves. A write to a subclass leaves its parts' versions.
        always_copy = is_stage or any(hasattr(item, "__tensor_flatten__") for item in inputs)
        return boxed(guard_saved(compile_forward(forward, examples), forward, results, saved_by_eager, always_copy))

    def partition(joint: GraphModule, *args: Any, **kwargs: Any) -> Any:
        """The backward pass recomputes what is cheaper to fuse into it than to keep."""
        nonlocal backward, results
        rewrite(joint)
        saved_by_eager.update(read_by_backward(joint))
        cut = partial(min_cut_rematerialization_partition, joint, *args, **kwargs)
        forward, backward = partition_with_same_draws(joint, cut)
        results = kwargs["num_fwd_outputs"]
        mark_donated(forward, backward, results)
        mark_optional(backward, graph)
        return forward, backward

    def compile_boxed(aten_graph: GraphModule, _inputs: Sequence[Any], guarded: bool) -> Runner:
        return boxed(compile_graph(aten_graph, guarded))

    def boxed(runner: Runner) -> Runner:
        runner._boxed_call = True  # type: ignore[attr-defined]
        return runner

    tracer = aot_autograd(
        fw_compiler=entry.watch_forward(compile_training),
        bw_compiler=entry.watch_backward(partial(compile_boxed, guarded=False)),
        inference_compiler=entry.watch_forward(compile_inference),
        decompositions=decompositions(own_dropout),
        partition_fn=partition,
        keep_inference_input_mutations=True,
    )
    with entry.watch_tracing(), gradient_layouts(graph):
        compiled = tracer(graph, inputs)
    if rewrites_history(graph, updated_afterwards):
        return graph.forward
    entry.save(mutated, has_backward=backward is not None)
    return guard_overlap(compiled, graph, inputs, mutated)


def trace(fn: Callable[..., Any], args: Sequence[Any], rewrite: Rewrite, own_dropout: bool = True) -> list[GraphModule]:
    """The forward graphs of one eager call on copies of the arguments."""
    graphs: list[GraphModule] = []

    def record(graph: GraphModule, _guarded: bool) -> Runner:
        graphs.append(graph)
        return lambda inputs: graph(*inputs)

    storages: dict[int, Any] = {}

    def duplicate(tensor: torch.Tensor) -> torch.Tensor:
        # A deep copy of a meta tensor would lose its strides.
        twin = tensor.detach() if tensor.is_meta else copy.deepcopy(tensor.detach(), storages)
        return twin.requires_grad_(tensor.requires_grad)

    copies = tree_map_only(torch.Tensor, duplicate, tuple(args))
    no_limit = dynamo_config.patch(recompile_limit=sys.maxsize, accumulated_recompile_limit=sys.maxsize)
    with no_limit, flex_attention_on_any_device():
        backend = partial(capture, compile_graph=record, rewrite=rewrite, own_dropout=own_dropout)
        torch.compile(with_own_code(fn), backend=backend, dynamic=False)(*copies)
    return graphs
