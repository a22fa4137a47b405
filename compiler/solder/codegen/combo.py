"""Prints a combo kernel: a Triton function for each form among its parts, and one that calls the right one."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from solder.codegen.emitter import kernel_name, parameters
from solder.codegen.launch import grid_size
from solder.codegen.triton import TritonEmitter
from solder.ir.dtypes import DTYPES
from solder.ir.forms import Form, Instance, as_instance
from solder.ir.index import ZERO, Index, Symbol, as_index
from solder.ir.memory import Buffer, View
from solder.ir.program import Combo, Kernel
from solder.ir.tiling import TritonTiling
from solder.runtime import table
from solder.target import Target

_DECORATOR = "@triton.jit\n"


class _Branch:
    """The parts of one form, and the function that runs them."""

    def __init__(self, number: int, instances: list[Instance]) -> None:
        form = instances[0].form
        assert isinstance(form.tiling, TritonTiling)
        self.number, self.instances = number, instances
        self.body = Kernel(form.axes, form.reduced, form.effects, (f"form{number}",), replace(form.tiling, pdl=False))
        self.pointers = [slot for slot in parameters(self.body) if isinstance(slot, Buffer)]
        self.sizes = [slot for slot in parameters(self.body) if isinstance(slot, Symbol)]

    def round_values(self, size: Symbol) -> list[Index]:
        """What the size is in each part, if all of that was a multiple of 16 when traced."""
        values = [instance.sizes[size] for instance in self.instances]
        return values if all(value.hint % 16 == 0 for value in values) else []

    def call(self) -> list[str]:
        lines = [f"{'elif' if self.number else 'if'} form == {self.number}:", f"    {kernel_name(self.body)}(program,"]
        for place, pointer in enumerate(self.pointers):
            address = f"word(table, pointers + {place}).to(tl.pointer_type({DTYPES[pointer.dtype].triton}))"
            lines.append(f"        tl.multiple_of({address}, pointer_multiple),")
        for place, size in enumerate(self.sizes):
            text = f"word(table, sizes + {place}).to(tl.int32)"
            if values := self.round_values(size):
                is_certain = all(value.multiple_of(16) for value in values)
                text = f"tl.multiple_of({text}, {16 if is_certain else 'size_multiple'})"
            lines.append(f"        {text},")
        return [*lines, "    )"]


class ComboLaunch:
    def __init__(self, combo: Combo) -> None:
        instances: dict[Form, list[Instance]] = defaultdict(list)
        for instance in map(as_instance, combo.parts):
            instances[instance.form].append(instance)
        # The same forms give the same source, in whatever order they come.
        forms = sorted(instances, key=lambda form: ([effect.digest for effect in form.effects], repr(form.tiling)))
        self.branches = [_Branch(number, instances[form]) for number, form in enumerate(forms)]
        self.name = f"{kernel_name(instances[forms[0]][0].kernel)}_combo"
        self.tiling = combo.parts[0].tiling_as(TritonTiling)
        self.programs = ZERO
        self.tensors: list[View] = []
        entries, sizes = [], list[Index]()
        first_size = 1 + len(combo.parts)
        first_pointer = first_size + sum(len(branch.sizes) * len(branch.instances) for branch in self.branches)
        for branch in self.branches:
            for instance in branch.instances:
                location = table.location(branch.number, first_size + len(sizes), first_pointer + len(self.tensors))
                entries.append(self.programs * table.FIRST_PROGRAM + location)
                sizes += (instance.sizes[slot] for slot in branch.sizes)
                self.tensors += (instance.buffers[slot].whole for slot in branch.pointers)
                self.programs += grid_size(instance.kernel)
        self.numbers = as_index(len(entries)), *entries, *sizes
        """The words of the table that come before the pointers."""
        self.words = table.padded_length(len(self.numbers) + len(self.tensors))

    def passed(self) -> tuple[Any, ...]:
        """The arguments of a launch: the grid, and those of `runtime.table.build`."""
        values = (value for branch in self.branches for size in branch.sizes for value in branch.round_values(size))
        uncertain = dict.fromkeys(value for value in values if not value.multiple_of(16))
        return self.programs, self.numbers, tuple(self.tensors), tuple(uncertain)

    def source(self) -> str:
        sources = (_PartEmitter(branch.body).source() for branch in self.branches)
        # Forms may share a reduction's combiner.
        functions = dict.fromkeys(text.strip() for source in sources for text in source.split(_DECORATOR)[1:])
        lines = ["tl.extra.cuda.gdc_wait()"] if self.tiling.pdl else []
        lines += (line for branch in self.branches for line in branch.call())
        entry = table.SOURCE.format(name=self.name, words=self.words) + "".join(f"    {line}\n" for line in lines)
        return "".join(f"{_DECORATOR}{function}\n\n\n" for function in functions) + entry

    def arguments(self, target: Target) -> dict[str, Any]:
        """The arguments of `runtime.combo.ComboKernel`."""
        return {
            "name": self.name,
            "words": self.words,
            "warps": self.tiling.warps,
            "capability": target.capability,
            "shared_memory": target.shared_memory,
            "asserts": any(branch.body.checks for branch in self.branches),
            "pdl": self.tiling.pdl,
            "source": self.source(),
        }


class _PartEmitter(TritonEmitter):
    """A part is told which of its programs to run."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.arguments.insert(0, "program")

    def bind_program(self) -> None:
        """`program` is an argument."""
