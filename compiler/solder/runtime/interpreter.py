"""Runs generated Triton kernels on CPU tensors, in Triton's interpreter with its known faults repaired."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import triton.language as tl
from torch import Tensor
from triton.runtime import interpreter
from triton.tools.tensor_descriptor import TensorDescriptor

from solder.errors import OutOfBounds
from solder.ir.ops import INSTRUCTIONS
from solder.runtime import modules, table
from solder.runtime.combo import ComboKernel
from solder.runtime.triton import TritonKernel, aligned_for_tma


class InterpretedKernel(TritonKernel):
    def __call__(self, programs: int, *args: Any) -> None:
        # Plain functions, not Triton's interpreted ones, which leave `tl` patched and so break compilation afterwards.
        undecorated = SimpleNamespace(jit=lambda function: function)
        namespace = modules.execute(modules.save(self.source), triton=undecorated, tl=tl, libdevice=_Libdevice())
        with _repairs(), np.errstate(all="ignore"), torch.no_grad():
            arguments = map(self._argument, self.signature, args)
            try:
                interpreter.GridExecutor(namespace[self.name], list(self.signature), (programs,))(*arguments)
            except interpreter.InterpreterError as error:
                raise error.__cause__ or error from None

    def _argument(self, name: str, arg: Any) -> Any:
        if name in self.descriptors:
            tensor, offset, shape, strides = aligned_for_tma(*arg)
            _dtype, block = self.descriptors[name]
            return TensorDescriptor(_alias(tensor, offset, shape, strides), list(shape), list(strides), block)
        return _alias(arg, 0, arg.shape, arg.stride()) if isinstance(arg, Tensor) else arg


class InterpretedCombo(InterpretedKernel, ComboKernel):
    """The table is a tensor."""

    def __call__(self, programs: int, *args: Any) -> None:
        words, aligned = table.build(*args)
        super().__call__(programs, torch.tensor(words, device="cpu"), *table.multiples(aligned).values())


def _alias(tensor: Tensor, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    """The same memory under a fresh version counter, as the interpreter writes every argument back."""
    return tensor.detach().new_empty(0).set_(tensor.untyped_storage(), tensor.storage_offset() + offset, shape, strides)


def _through_torch(function: Callable[..., Tensor], *operands: Any) -> Any:
    result = function(*(torch.from_numpy(np.array(operand.handle.data)) for operand in operands)).numpy()
    dtype = operands[0].dtype
    is_block = any(operand.type.is_block() for operand in operands)
    kind = tl.block_type(dtype, list(result.shape)) if is_block else dtype
    return tl.tensor(interpreter.TensorHandle(result, dtype), kind)


def _instruction(text: str, _constraints: str, operands: list[Any], *_: Any) -> Any:
    if "shfl.sync.idx" in text or "ld.param" in text:  # A lookup in a table that is in a warp's lanes, or a parameter.
        start, position = operands
        return tl.load(start + position)
    return _through_torch(INSTRUCTIONS[text], *operands)


class _Libdevice:
    """The interpreter's libdevice functions return None."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(_through_torch, getattr(torch, "round" if name == "rint" else name))


def _widened(handle: Any) -> Any:
    """The interpreter holds bf16 as integers, and would compute with those."""
    if handle.dtype.scalar != tl.bfloat16:
        return handle
    return interpreter.TensorHandle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


def _halve_until_reduced(self: Any, operands: Any) -> Any:
    """A reduction in a few array operations. The interpreter calls the combiner once an element."""
    (block,) = operands
    data = block.handle.data
    while data.shape[self.axis] > 1:
        halves = (self.to_tensor(half, block.dtype) for half in np.split(data, 2, self.axis))
        data = self.combine_fn(*halves).handle.data
    return self.to_tensor(data if self.keep_dims else data.squeeze(self.axis), block.dtype)


def _scan_by_doubling(self: Any, operands: Any) -> Any:
    (block,) = operands
    data, reach = block.handle.data, 1
    while reach < data.shape[self.axis]:
        pair = (self.to_tensor(part, block.dtype) for part in (np.roll(data, reach, self.axis), data))
        data = np.where(np.indices(data.shape)[self.axis] < reach, data, self.combine_fn(*pair).handle.data)
        reach *= 2
    return [self.to_tensor(data, block.dtype)]


def _assert(condition: Any, message: str) -> None:
    """The interpreter skips assertions."""
    if not condition.handle.data.all():
        raise OutOfBounds(message)


@contextmanager
def _repairs() -> Iterator[None]:
    builder = interpreter.InterpreterBuilder
    stock_cast, stock_dot, stock_binary = builder.cast_impl, builder.create_dot, builder.binary_op
    stock_convert, stock_patch = builder.create_fp_to_fp, interpreter._patch_lang_tensor

    def cast(self: Any, source: Any, to: Any) -> Any:
        if to.scalar != tl.bfloat16:
            return stock_cast(self, _widened(source), to)
        rounded = torch.from_numpy(np.array(source.data)).bfloat16().view(torch.uint16)
        return interpreter.TensorHandle(rounded.numpy(), tl.bfloat16)

    def convert_fp8(self: Any, source: Any, to: Any, rounding: Any) -> Any:
        # The interpreter makes finite numbers of fp8's NaNs and infinities, and neither rounds nor saturates as a GPU.
        kinds = {tl.float8e4nv: torch.float8_e4m3fn, tl.float8e5: torch.float8_e5m2}
        data = torch.from_numpy(np.array(source.data))
        if source.dtype.scalar in kinds and to.scalar == tl.float32:
            return interpreter.TensorHandle(data.view(kinds[source.dtype.scalar]).float().numpy(), tl.float32)
        if to.scalar in kinds and source.dtype.scalar == tl.float32:
            largest = torch.finfo(kinds[to.scalar]).max
            narrow = data.clamp(-largest, largest).to(kinds[to.scalar])
            return interpreter.TensorHandle(narrow.view(torch.uint8).numpy(), to.scalar)
        return stock_convert(self, source, to, rounding)

    def fma(self: Any, x: Any, y: Any, z: Any) -> Any:
        # The interpreter rounds the product.
        return interpreter.TensorHandle((x.data.astype(np.float64) * y.data + z.data).astype(z.data.dtype), z.dtype)

    def dot(self: Any, left: Any, right: Any, *rest: Any) -> Any:
        return stock_dot(self, _widened(left), _widened(right), *rest)

    def binary(self: Any, left: Any, right: Any, op: Any) -> Any:
        result = stock_binary(self, _widened(left), _widened(right), op)
        if left.dtype.scalar == tl.bfloat16 and result.data.dtype != np.bool_:
            return cast(self, result, tl.bfloat16)
        # A comparison keeps its operands' type, and broadcasting it would turn its bools into numbers.
        return interpreter.TensorHandle(result.data, tl.int1) if result.data.dtype == np.bool_ else result

    def patch_tensor(tensor: Any, scope: Any) -> None:
        stock_patch(tensor, scope)
        # For loops with run-time bounds.
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    # It would compute each integer operation a second time, for an assertion that it then skips.
    options = replace(interpreter.interpreter_builder.options, sanitize_overflow=False)

    with (
        patch.object(interpreter.interpreter_builder, "options", options),
        patch.multiple(builder, cast_impl=cast, create_fp_to_fp=convert_fp8, create_dot=dot, binary_op=binary),
        patch.object(builder, "create_fma", fma),
        patch.object(interpreter, "_patch_lang_tensor", patch_tensor),
        patch.object(interpreter.ReduceOps, "apply_impl", _halve_until_reduced),
        patch.object(interpreter.ScanOps, "apply_impl", _scan_by_doubling),
        patch.multiple(tl, device_assert=_assert, inline_asm_elementwise=_instruction),
        patch.object(tl.extra.cuda, "gdc_wait", lambda: None),  # The interpreter has no PDL.
    ):
        yield
