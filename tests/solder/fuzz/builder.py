"""A program under construction. Each line runs as it is added, so the next can depend on its shape and type."""

import math
from dataclasses import replace

import torch

from tests.solder.fuzz.exactness import REJECTIONS, Exactness, require
from tests.solder.fuzz.program import Input, Layout, Line, execute, tensors

FLOATS = [torch.float32] * 5 + [torch.float16, torch.bfloat16, torch.float64]
DTYPES = [*FLOATS, torch.int32, torch.int64, torch.int8, torch.uint8, torch.bool]


class Builder:
    def __init__(self, rng, most_elements, gradients, nonfinite):
        self.rng, self.most_elements, self.gradients, self.nonfinite = rng, most_elements, gradients, nonfinite
        self.inputs, self.lines, self.values = [], [], {}
        self.results = []
        """What the steps have returned, as opposed to their indices and other aids."""
        self.mutated = False

    def __getitem__(self, name):
        return self.values[name]

    def chance(self, probability):
        return self.rng.random() < probability

    def choose(self, *options):
        return self.rng.choice(options)

    def pick(self):
        return self.rng.choice(self.results[-2:] if self.chance(0.7) else self.results)

    def dim(self, name):
        return self.rng.randrange(self[name].dim())

    def attempt(self, step):
        """Adds all of a step's lines or, if eager rejects one, none."""
        before, self.mutated = (self.inputs[:], self.lines[:], self.results[:], dict(self.values)), False
        try:
            self.results.append(step(self, self.pick()))
        except REJECTIONS:
            self.inputs, self.lines, self.results, self.values = before
            if self.mutated:
                self.replay()

    def replay(self):
        self.values = dict(zip((spec.name for spec in self.inputs), tensors(self.inputs), strict=True))
        for line in self.lines:
            self.run(line)

    def run(self, line):
        namespace = execute(str(line), self.values)
        self.values |= {name: namespace[name] for name in line.targets}

    def add(self, line):
        with Exactness():
            self.run(line)
        for name in line.targets:
            require(self[name].numel() <= self.most_elements and self[name].dim() <= 5, "too large")
        self.lines.append(line)

    def let(self, *options):
        """The name of the value of one of the expressions."""
        self.add(Line((f"v{len(self.values)}",), self.choose(*options)))
        return self.lines[-1].targets[0]

    def let_pair(self, *options):
        self.add(Line((f"v{len(self.values)}", f"v{len(self.values) + 1}"), self.choose(*options)))
        return self.lines[-1].targets

    def update(self, *options):
        self.mutated = True
        self.add(Line((), self.choose(*options)))

    def layout(self, rank):
        if self.chance(0.45):
            return Layout()
        order = tuple(self.rng.sample(range(rank), rank)) if self.chance(0.5) else ()
        expanded = self.rng.randrange(rank) if rank and self.chance(0.12) else None
        return Layout(order, self.choose(0, 0, 1), self.choose(1, 1, 1, 2), self.choose(0, 0, 1, 3), expanded)

    def declare(self, shape, dtype, **fields):
        require(math.prod(shape) <= self.most_elements, "too large")
        spec = Input(f"x{len(self.values)}", tuple(shape), dtype, self.rng.randrange(10_000), **fields)
        self.inputs.append(spec)
        self.values[spec.name] = tensors([spec])[0]
        return spec.name

    def input(self, shape, dtype=None):
        dtype = dtype or self.rng.choice(FLOATS if self.gradients else DTYPES)
        low, high = {torch.bool: (0, 1), torch.uint8: (0, 6)}.get(dtype, (-4, 4))
        nonfinite = self.nonfinite and dtype.is_floating_point and self.chance(0.7)
        requires_grad = self.gradients and dtype.is_floating_point and self.chance(0.8)
        layout = self.layout(len(shape))
        return self.declare(
            shape, dtype, low=low, high=high, layout=layout, nonfinite=nonfinite, requires_grad=requires_grad
        )

    def alias(self, spec):
        """A second input in the storage of the first. It must come before any update."""
        layout = self.choose(self.layout(len(spec.shape)), replace(spec.layout, offset=self.choose(1, spec.extent)))
        self.inputs.append(replace(spec, name=f"x{len(self.values)}", layout=layout, foreign=self.chance(0.3)))
        self.replay()
        return self.inputs[-1].name

    def operand(self, shape, dtype=None):
        """An earlier value of this shape, or a new input."""
        fitting = [name for name in self.results if list(self[name].shape) == list(shape)]
        if not fitting or self.chance(0.3):
            return self.input(shape, dtype)
        return self.cast(self.rng.choice(fitting), dtype)

    def cast(self, name, dtype):
        return name if dtype in (None, self[name].dtype) else self.let(f"{name}.to({dtype})")

    def floating(self, name):
        return name if self[name].is_floating_point() else self.cast(name, self.rng.choice(FLOATS))

    def index(self, shape, into, dim, negative=False, narrow=False):
        """Positions along a dimension of `into`, with repeats: an input, or computed in the program."""
        size, length = self[into].shape[dim], f"{into}.shape[{dim}]"
        dtype = torch.int32 if narrow and self.chance(0.3) else torch.int64
        negative = negative and self.chance(0.5)
        if self.chance(0.5):
            layout = self.layout(len(shape))
            return self.declare(shape, dtype, low=-size * negative, high=size - 1, indexes=True, layout=layout)
        numbers = self.operand(shape, dtype)
        if len(shape) == 1 and self.chance(0.3):
            numbers = self.let(f"torch.arange({numbers}.shape[0], device={numbers}.device)")
        code = f"({numbers} * {self.choose(1, 3, 7)}) % {length}"
        return self.let(f"{code} - 2" if negative and size > 1 else code)

    def distinct(self, into, dim):
        """Positions along a dimension of `into`, without repeats."""
        size = self[into].shape[dim]
        if self.chance(0.5):
            order = self.declare([size], torch.int64, permutation=True)
        else:
            order = self.let(f"{self.operand([size])}.argsort(stable=True)")
        return order if self.chance(0.4) else self.let(f"{order}[::2]", f"{order}[1:]")

    def condition(self, shape):
        if self.chance(0.4):
            return self.input(shape, torch.bool)
        return self.let(f"{self.operand(shape)} {self.choose('>', '<=', '==', '!=')} {self.choose(0, 1)}")
