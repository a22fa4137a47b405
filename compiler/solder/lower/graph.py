"""Walks an ATen graph. Each node becomes a view, a size, steps of solder's own, or a call to ATen."""

import inspect
import operator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, fx

from solder.errors import blame
from solder.frontend.chunked_loss import ADD_PRODUCT
from solder.frontend.editing import is_view
from solder.frontend.lines import origin_of
from solder.frontend.precision import ENDS_IN_HALF
from solder.frontend.randomness import SEED
from solder.frontend.sizes import is_size
from solder.frontend.torch_private import OpOverload, aliased_arguments
from solder.ir.dtypes import DTYPES, FP8, INTEGERS
from solder.ir.index import ZERO, as_index, nonnegative
from solder.ir.memory import Buffer, View
from solder.ir.node import leaves, map_leaves
from solder.ir.program import Call, Handle, Program, variables_in
from solder.lower.builder import Builder, is_plain
from solder.lower.mutation import Mutations
from solder.lower.passthrough import pass_through
from solder.lower.products import join_products
from solder.lower.rule import CHECK_INDICES, Site, Unsupported, aten, rule_for
from solder.lower.scalars import Scalars, require_in_range
from solder.lower.scatter import SCATTERS
from solder.lower.updates import changed_regions, is_last_use_of_own, region_of
from solder.lower.versions import writes_in_place
from solder.runtime import tensors

_LITERALS = (bool, int, float, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format)
_WRITES = (aten.copy_.default, aten.copy.default, aten.slice_scatter.default, aten.select_scatter.default)
_CONVERSIONS = (aten._to_copy.default, torch.ops.prims.convert_element_type.default)
_MOVES = (aten.clone.default, aten.cat.default, aten.index.Tensor, aten.index_select.default, aten.embedding.default)
_TAKE_FP8 = (*_CONVERSIONS, *_WRITES, *_MOVES, aten.index_put.default, aten.index_copy.default)


def lower(
    module: fx.GraphModule, device: torch.device, guarded: bool = True, has_fp8: bool = True
) -> tuple[Program, list[Any]]:
    """The program, and the constants to pass to it after the graph's own inputs.

    Unless they are `guarded`, the inputs may arrive in other layouts than they were traced in.
    """
    builder = Builder(module.graph, device)
    lowering = _Lowering(builder, device, has_fp8)
    *nodes, output = module.graph.nodes
    lowering.in_place = writes_in_place(module.graph)
    for node in nodes:
        if node.op == "placeholder":
            lowering.values[node] = builder.input(node, node.meta.get("val"), guarded)
        elif node.op == "get_attr":
            lowering.values[node] = builder.constant(operator.attrgetter(node.target)(module), node)
        else:
            with blame([origin_of(node)]):
                lowering.values[node] = lowering.operation(node)
    outputs = tuple(map(lowering.output, output.args[0]))
    saved = output.meta.get("saved", 0)
    program = Program((*builder.inputs, *builder.constants), tuple(builder.steps), outputs, saved=saved)
    return pass_through(join_products(program)), list(builder.constants.values())


class _Lowering:
    def __init__(self, builder: Builder, device: torch.device, has_fp8: bool) -> None:
        self.builder, self.device, self.has_fp8 = builder, device, has_fp8
        self.scalars = Scalars(builder, device)
        self.values: dict[fx.Node, Any] = {}
        self.updated: set[Buffer] = set()
        self.copied_into: set[Buffer] = set()
        self.in_place: set[fx.Node] = set()
        self.mutations = Mutations(builder, self.values, self.arguments, self._update)

    def operation(self, node: fx.Node) -> Any:
        example = node.meta.get("val")
        if is_size(example) and self.builder.sizes.translate(example) is not None:
            return self.builder.number(example)
        with suppress(Unsupported):
            return self.mutations.lower(node, self.updated)
        args, kwargs = self.arguments(node.args), {key: self.arguments(item) for key, item in node.kwargs.items()}
        if node.target is operator.getitem and isinstance(args[0], list | dict):
            return args[0][args[1]]
        if node.target is SEED and kwargs["device"] == self.device:
            return self.builder.seed(self.device)
        try:
            if node.target is aten.copy_.default:
                return self._update(node, node.args[1])
            if node in self.in_place and isinstance(args[0], View):
                return self._write(node, args, kwargs)
            return self._view(node, args, kwargs) if is_view(node) else self._compute(node, args, kwargs)
        except Unsupported:
            return self._fallback(node, args, kwargs)

    def arguments(self, argument: Any) -> Any:
        def translate(leaf: Any) -> Any:
            if isinstance(leaf, fx.Node):
                return self.values[leaf]
            if isinstance(leaf, dict):
                pairs = [(key, self.arguments(item)) for key, item in leaf.items()]
                return self.builder.call(dict, (pairs,), Handle(self.builder.name()))
            return leaf if isinstance(leaf, _LITERALS) else self.builder.constant(leaf)

        return map_leaves(translate, argument)

    def output(self, node: Any) -> Any:
        """An output of the graph. A view of a self-overlapping input is rebuilt by the traced view operations.

        Autograd replays those. Given only a layout, it would divide each gradient among the elements at that address.
        """
        chain, source = [], node
        while isinstance(source, fx.Node) and (is_view(source) or source.target is operator.getitem):
            chain.append(source)
            source = source.args[0]
        value = self.arguments(source)
        if not (chain and source.op == "placeholder" and isinstance(value, View) and value.overlaps_itself):
            return self.arguments(node)
        for step in reversed(chain):
            function: Any = tensors.item if step.target is operator.getitem else step.target
            args, kwargs = self.arguments(step.args[1:]), {key: self.arguments(v) for key, v in step.kwargs.items()}
            result = Handle(self.builder.name())
            self.builder.steps.append(Call(function, (value, *args), kwargs, result))
            value = result
        return value

    def _view(self, node: fx.Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Lowers any view operation, from the layout that tracing found."""
        parent, absolute = args[0], None
        if node.target is aten.as_strided.default:
            absolute = args[3] if len(args) > 3 else kwargs.get("storage_offset")
        if not isinstance(parent, View) or isinstance(absolute, Handle):
            raise Unsupported

        def view_of(example: Any) -> View:
            if not is_plain(example) or example.dtype != parent.dtype:
                raise Unsupported
            if absolute is None:
                moved = example.storage_offset() - node.all_input_nodes[0].meta["val"].storage_offset()
                offset = parent.offset + self.builder.index(moved)
            else:
                offset = as_index(absolute)
            return View(parent.buffer, *self.builder.layout(example), offset)

        example = node.meta["val"]
        if node.target is aten.as_strided.default:
            self._require_in_storage(view_of(example))
        return [view_of(item) for item in example] if isinstance(example, list | tuple) else view_of(example)

    def _require_in_storage(self, view: View) -> None:
        """Tracing does not check this, and torch does not recompile when a storage shrinks."""
        last = view.address([size - 1 for size in view.shape])
        if not (nonnegative(view.offset) and nonnegative(view.buffer.size - 1 - last)):
            arguments = view.shape, view.strides, view.offset, view.buffer.size
            self.builder.steps.append(Call(tensors.require_in_storage, arguments, {}, is_assertion=True))

    def _compute(self, node: fx.Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        builder, examples = self.builder, list(leaves(node.meta.get("val")))
        if not rule_for(node.target) or not all(map(is_plain, examples)) or kwargs.get("pin_memory"):
            raise Unsupported
        results = [builder.buffer(builder.name(), example).whole for example in examples]
        require_in_range(node, results[0].dtype)
        indices = (item for item in leaves(args[1:]) if isinstance(item, View) and item.dtype in INTEGERS)
        if node.target in CHECK_INDICES and results[0].numel is ZERO and any(i.numel is not ZERO for i in indices):
            raise Unsupported
        if node in self.in_place:
            results = [args[0]]
        if node.target is ADD_PRODUCT and is_last_use_of_own(node):
            results = [args[0]]
        # The *_scatter operations copy their operand's whole storage, which as_strided can then see.
        if node in builder.under_as_strided:
            for result, example in zip(results, examples, strict=True):
                if builder.index(example.untyped_storage().nbytes()) is not result.numel * result.dtype.itemsize:
                    raise Unsupported
        self._apply_rule(node, results, args, kwargs)
        for empty in (result for result in results if result.numel is ZERO):
            builder.call(tensors.empty, (empty.shape, empty.strides, empty.dtype, self.device), empty.buffer)
        return results if isinstance(node.meta["val"], list | tuple) else results[0]

    def _write(self, node: fx.Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> View:
        """An indexed write, or one to a slice, straight into its operand."""
        base: View = args[0]
        if node.target in SCATTERS:
            self._compute(node, args, kwargs)
        elif not isinstance(patch := args[1], View) or any(isinstance(item, Handle) for item in args):
            raise Unsupported
        elif (region := region_of(*args)) is not patch:
            self._apply_rule(node, [region], (region, patch), {}, aten.copy_.default)
        self.updated.add(base.buffer.root)
        return base

    def _update(self, node: fx.Node, source: Any) -> View:
        """Copy `source` to where the `copy_` node copies to."""
        if not isinstance(destination := self.arguments(node.args[0]), View):
            raise Unsupported
        copies, root = [(destination, self.arguments(source))], destination.buffer.root
        first_update = root not in self.copied_into
        self.updated.add(root)
        if source is node.args[1]:
            self.copied_into.add(root)
        if first_update and isinstance(source, fx.Node):
            regions = changed_regions(destination, source, self.arguments)
            patches = [(region, self.values[patch]) for region, patch in regions]
            # The patches were traced earlier and are read now, so they must not lie in memory that has changed.
            if not any(isinstance(patch, View) and patch.buffer.root in self.updated for _, patch in patches):
                copies = patches
        for region, patch in copies:
            self._apply_rule(node, [region], (region, patch), {})
        return destination

    def _apply_rule(
        self, node: fx.Node, results: list[View], args: tuple[Any, ...], kwargs: dict[str, Any], op: Any = None
    ) -> None:
        moves, args, kwargs = self.scalars.to_device(node, args, kwargs)
        for item in leaves((results, args, list(kwargs.values()))):
            if isinstance(item, Handle) or (isinstance(item, View) and not self._is_native(item, node)):
                raise Unsupported
        # A destination is judged by its traced strides. If later ones overlap, eager's result is undefined too.
        if any((result.hinted if node.target in _WRITES else result).overlaps_itself for result in results):
            raise Unsupported
        rule = rule_for(op or node.target)
        assert rule
        site = Site(origin_of(node), results, self.builder.name, self.scalars.is_number, ENDS_IN_HALF in node.meta)
        try:
            inspect.signature(rule).bind(site, *args, **kwargs)
        except TypeError:
            raise Unsupported from None
        if any(result.numel is not ZERO for result in results) and (value := rule(site, *args, **kwargs)) is not None:
            site.define(site.out, value)
        self.scalars.commit(moves)
        self.builder.steps += site.steps

    def _is_native(self, view: View, node: fx.Node) -> bool:
        if view.dtype not in DTYPES or view.buffer.device != self.device:
            return False
        if view.dtype not in FP8 or node.target is aten._scaled_mm.default:
            return True
        return self.has_fp8 and node.target in _TAKE_FP8 and node.meta["val"].dtype.is_floating_point

    def _fallback(self, node: fx.Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        op, example = node.target, node.meta.get("val")
        aliased = [args[0].buffer] if is_view(node) and isinstance(args[0], View) else []
        mutated: list[Buffer] = []
        if isinstance(op, OpOverload):
            for position, name, written in aliased_arguments(op):
                touched = variables_in(args[position] if position < len(args) else kwargs.get(name))
                (mutated if written else aliased).extend(item for item in touched if isinstance(item, Buffer))
        function = op if isinstance(op, OpOverload) else self.builder.constant(op)
        assert not isinstance(function, View)
        result = Handle(self.builder.name())
        label = None  # Only a call that returns tensors counts as a fallback.
        if op is not operator.getitem and any(isinstance(item, Tensor) for item in leaves(example)):
            label = op.__name__ if inspect.isfunction(op) else str(op)
        is_assertion = example is None and not mutated
        may_alias = bool(aliased or mutated) or is_view(node) or not isinstance(op, OpOverload)
        self.builder.steps.append(Call(function, args, kwargs, result, tuple(mutated), label, is_assertion, may_alias))
        return self.builder.result(result, example, node, next(iter(aliased + mutated), None))
