"""A random program as plain data, and the Python text that it stands for."""

import math
import re
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F

from tests.solder.fuzz import operators  # noqa: F401

NAME = re.compile(r"\b[xv]\d+\b")


def whole(seed, count, low, high, dtype, device, nonfinite=False):
    numbers = torch.randint(low, high + 1, [count], generator=torch.Generator().manual_seed(seed)).to(dtype)
    for place, special in enumerate([torch.nan, torch.inf, -torch.inf] if nonfinite else []):
        numbers[(seed + 3 * place) % 7 :: count // 2 + 5] = special
    return numbers.to(device)


def shuffled(seed, count, device):
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed)).to(device)


@dataclass(frozen=True)
class Layout:
    order: tuple = ()
    """The dimensions, innermost first. Empty for row-major."""
    gap: int = 0
    """Unused elements after each row, as slicing leaves."""
    step: int = 1
    offset: int = 0
    expanded: int | None = None

    def strides(self, shape):
        strides, stride = [0] * len(shape), self.step
        for dim in self.order or reversed(range(len(shape))):
            if dim != self.expanded:
                strides[dim], stride = stride, stride * (max(shape[dim], 1) + self.gap)
        return strides


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple
    dtype: torch.dtype
    seed: int
    """Inputs that differ only in name, shape and layout share a storage."""
    low: int = -4
    high: int = 4
    indexes: bool = False
    """The values are positions in a dimension, so their range follows its size."""
    permutation: bool = False
    layout: Layout = Layout()
    nonfinite: bool = False
    requires_grad: bool = False
    foreign: bool = False
    """It shares the memory, but has a storage of its own."""

    @property
    def extent(self):
        reach = sum((size - 1) * step for size, step in zip(self.shape, self.layout.strides(self.shape), strict=True))
        return self.layout.offset + (reach + 1 if math.prod(self.shape) else 0)

    @property
    def storage(self):
        return replace(self, name="", shape=(), layout=Layout(), foreign=False)

    def resized(self, sizes):
        resized = replace(self, shape=tuple(sizes.get(size, size) for size in self.shape))
        if not self.indexes:
            return resized
        size = sizes.get(self.high + 1, self.high + 1)
        return replace(resized, low=-size if self.low else 0, high=size - 1)

    def numbers(self, count):
        if self.permutation:
            return f"shuffled({self.seed}, {count}, device)"
        nonfinite = ", nonfinite=True" if self.nonfinite else ""
        return f"whole({self.seed}, {count}, {self.low}, {self.high}, {self.dtype}, device{nonfinite})"

    def view(self):
        if self.layout == Layout() and not self.permutation:
            return f".view({list(self.shape)})"
        return self.strided_view()

    def strided_view(self):
        return f".as_strided({list(self.shape)}, {self.layout.strides(self.shape)}, {self.layout.offset})"


@dataclass(frozen=True)
class Line:
    targets: tuple
    """Empty for an update in place."""
    code: str

    @property
    def operands(self):
        return list(dict.fromkeys(NAME.findall(self.code)))

    def __str__(self):
        return f"{', '.join(self.targets)} = {self.code}" if self.targets else self.code


@dataclass(frozen=True)
class Program:
    inputs: tuple
    lines: tuple
    outputs: tuple
    dynamic: bool = False
    later: tuple = ()
    """For each later call, pairs of a size in the first call and the size that takes its place."""
    matmul: str = "auto"
    budget: float = 1.0
    """The share of activations that the partitioner may save."""

    @property
    def calls(self):
        return [self.inputs, *(tuple(spec.resized(dict(sizes)) for spec in self.inputs) for sizes in self.later)]

    @property
    def source(self):
        returned = f"return [{', '.join(self.outputs)}]"
        return function_source("program", [spec.name for spec in self.inputs], [*self.lines, returned])

    def function(self):
        return execute(self.source)["program"]


def function_source(name, parameters, lines):
    return f"def {name}({', '.join(parameters)}):\n" + "".join(f"    {line}\n" for line in lines)


def inputs_source(inputs, name="inputs"):
    lines, storages = [], {}
    for spec in inputs:
        sharers = [other for other in inputs if other.storage == spec.storage]
        if len(sharers) == 1:
            text = f"{spec.numbers(spec.extent)}{spec.view()}.detach()"
        else:
            if spec.storage not in storages:
                storages[spec.storage] = f"storage{len(storages)}"
                lines.append(f"{storages[spec.storage]} = {spec.numbers(max(other.extent for other in sharers))}")
            text = storages[spec.storage] + spec.strided_view()
        if spec.foreign:
            text = f"torch.from_dlpack({text})"
        if spec.requires_grad:
            text += ".requires_grad_()"
        lines.append(f"{spec.name} = {text}")
    return function_source(name, ["device"], [*lines, f"return [{', '.join(spec.name for spec in inputs)}]"])


def tensors(inputs, device="cpu"):
    return execute(inputs_source(inputs))["inputs"](device)


def execute(source, values=()):
    namespace = {"torch": torch, "F": F, "whole": whole, "shuffled": shuffled, **dict(values)}
    exec(source, namespace)
    return namespace
