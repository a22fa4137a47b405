"""The IR as text. Nothing is left out, so the text of a program can serve as its cache key."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import Any

from solder.ir.dtypes import DTYPES
from solder.ir.effects import Check, PartialSum, Scatter, Store
from solder.ir.index import ZERO, Atom, FloorDiv, Index, Mod, Symbol, Var
from solder.ir.mask import ALWAYS, Mask
from solder.ir.memory import Buffer, View
from solder.ir.node import Node
from solder.ir.program import Allocate, Call, Combo, Handle, Kernel, Matmul, Program, Release, Step, Variable
from solder.ir.tiling import Tiling
from solder.ir.values import Apply, Cast, Const, Dot, IndexValue, Indirect, Load, MaskValue, Reduce, Scan, Sparse, Value


def polynomial(index: Index, name: Callable[[Atom], str]) -> str:
    """An index in the infix notation that Python and C++ share."""
    text = ""
    for monomial, factor in sorted(index.terms, key=lambda term: term[1] < 0):
        factors = [name(atom) for atom in monomial]
        if abs(factor) != 1 or not factors:
            factors.insert(0, str(abs(factor)))
        if text:
            text += " - " if factor < 0 else " + "
        elif factor < 0:
            text = "-"
        text += "*".join(factors)
    return text or "0"


def comparison(condition: Index, spell: Callable[[Index], str]) -> str:
    """`condition >= 0` as `x >= a` or `x < b`, the forms in which Triton sees that neighbouring lanes agree."""
    uniform = condition.uniform_part
    varying = condition - uniform
    if varying is ZERO:
        return f"{spell(condition)} >= 0"
    if all(factor < 0 for _, factor in varying.terms):
        return f"{spell(-varying)} < {spell(uniform + 1)}"
    return f"{spell(varying)} >= {spell(-uniform)}"


def format_index(index: Index, names: dict[Node, str] | None = None) -> str:
    """For a size, this is also a Python expression."""

    def operand(inner: Index) -> str:
        text = format_index(inner, names)
        return text if text.isalnum() else f"({text})"

    def atom_name(atom: Atom) -> str:
        match atom:
            case Symbol() | Var():
                return atom.name
            case FloorDiv():
                return f"({operand(atom.dividend)} // {operand(atom.divisor)})"
            case Mod():
                return f"({operand(atom.dividend)} % {operand(atom.size)})"
        assert isinstance(atom, Indirect)
        return f"clamp({(names or {}).get(atom.value, '?')}, {operand(atom.size)})"

    return polynomial(index, atom_name)


def format_mask(mask: Mask, names: dict[Node, str] | None = None) -> str:
    return " and ".join(comparison(c, lambda index: format_index(index, names)) for c in mask.conditions)


def format_program(program: Program, renumber: bool = False) -> str:
    """With `renumber`, buffers and handles are named by order of appearance, so that equal work has equal text."""
    return _Printer(renumber).program(program)


def _list(indices: Iterable[Index], names: dict[Node, str] | None = None) -> str:
    return f"[{', '.join(format_index(index, names) for index in indices)}]"


def _ranges(axes: Iterable[Var]) -> str:
    return ", ".join(f"{axis.name} < {format_index(axis.size)}" for axis in axes)


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


class _Printer:
    def __init__(self, renumber: bool) -> None:
        self.renumber = renumber
        self.new_names: dict[str, str] = {}

    def program(self, program: Program) -> str:
        lines = [f"input {self.declaration(variable)}" for variable in program.inputs]
        written = dict.fromkeys(variable for step in program.steps for variable in step.writes)
        lines += [f"buffer {self.declaration(buffer)}" for buffer in written if buffer not in program.external]
        lines += [line for step in program.steps for line in self.step(step)]
        saved = f" of which {program.saved} are saved" if program.saved else ""
        lines.append(f"return {self.argument(program.outputs)}{saved}")
        return "\n".join(lines) + "\n"

    def name(self, variable: Buffer | Handle) -> str:
        if self.renumber:
            return self.new_names.setdefault(variable.name, f"t{len(self.new_names)}")
        return variable.name

    def declaration(self, variable: Variable) -> str:
        if isinstance(variable, Symbol):
            return f"{variable.name}: {variable.low}..{variable.high} like {variable.example}"
        if isinstance(variable, Handle):
            return self.name(variable)
        dtype = DTYPES[variable.dtype].short if variable.dtype in DTYPES else variable.dtype
        text = f"{self.name(variable)}: {dtype}{_list(variable.shape)}{_list(variable.strides)} {variable.device}"
        return f"{text} in {self.name(variable.base)}" if variable.base else text

    def step(self, step: Step) -> list[str]:
        match step:
            case Kernel():
                return self.kernel(step)
            case Combo():
                return ["combo:", *_indented(line for part in step.parts for line in self.kernel(part))]
            case Matmul():
                return ["either:", *_indented([*map(self.call, step.calls), *self.kernel(step.kernel)])]
            case Allocate():
                return [f"allocate {self.name(step.buffer)}"]
            case Release():
                return [f"release {', '.join(map(self.name, step.reads))}"]
        return [self.call(step)]

    def call(self, call: Call) -> str:
        if isinstance(call.function, Handle):
            function = self.name(call.function)
        elif inspect.isfunction(call.function) or inspect.isclass(call.function):
            function = call.function.__name__
        else:
            function = str(call.function)
        keywords = (f"{key}={self.argument(item)}" for key, item in call.kwargs.items())
        arguments = ", ".join([*map(self.argument, call.args), *keywords])
        result = f"{self.declaration(call.result)} = " if call.result else ""
        updates = "".join(f" updating {self.name(buffer)}" for buffer in call.mutates)
        return f"{result}{function}({arguments}){updates}"

    def kernel(self, kernel: Kernel) -> list[str]:
        head = f"{kernel.template.name if kernel.template else 'kernel'}({_ranges(kernel.axes)})"
        if kernel.reduced:
            head += f" reduce({_ranges(kernel.reduced)})"
        if kernel.inner:
            head += f" inner({_ranges(kernel.inner)})"
        if kernel.tiling:
            head += f" {self.tiling(kernel.tiling)}"
        lines = [f"{head}:  # {', '.join(kernel.origins)}"]
        names: dict[Node, str] = {}
        for node in kernel.nodes:
            if isinstance(node, Value):
                lines.append(f"  %{len(names)}: {DTYPES[node.dtype].short} = {self.value(node, names)}")
                names[node] = f"%{len(names)}"
            elif isinstance(node, Store):
                how = f" ({node.op}) if {names[node.when]}" if isinstance(node, Scatter) else ""
                how += f" (partial sum, {node.parts} parts)" if isinstance(node, PartialSum) else ""
                lines.append(f"  {self.view(node.view)}{_list(node.index, names)} = {names[node.value]}{how}")
            elif isinstance(node, Check):
                lines.append(f"  check {names[node.condition]} or {node.error.__name__}({node.message!r})")
        if kernel.dispatch:
            condition, otherwise = kernel.dispatch
            return [f"if {format_mask(condition)}:", *_indented(lines), "else:", *_indented(self.kernel(otherwise))]
        return lines

    def tiling(self, tiling: Tiling) -> str:
        changed = [field.name for field in fields(tiling) if getattr(tiling, field.name) != field.default]
        settings = ", ".join(f"{name}={self.argument(getattr(tiling, name))}" for name in changed)
        return f"{type(tiling).__name__}({settings})"

    def value(self, value: Value, names: dict[Node, str]) -> str:
        match value:
            case Const():
                return value.literal
            case IndexValue():
                return format_index(value.index, names)
            case MaskValue():
                return format_mask(value.mask, names)
            case Load():
                guard = "" if value.mask is ALWAYS else f" if {format_mask(value.mask, names)}"
                return f"{self.view(value.view)}{_list(value.index, names)}{guard}"
            case Cast():
                return f"cast {names[value.operand]}"
            case Sparse():
                lists = ", ".join(names[item] for item in value.lists)
                return f"{names[value.value]} in blocks of {value.block} listed by {lists}"
            case Reduce() | Scan():
                return f"{type(value).__name__.lower()} {value.op} {names[value.body]}"
        assert isinstance(value, Apply | Dot)
        op = value.op if isinstance(value, Apply) else f"dot({', '.join(axis.name for axis in value.over)})"
        return f"{op} {', '.join(names[child] for child in value.children)}"

    def view(self, view: View) -> str:
        name = self.name(view.buffer)
        if view is view.buffer.whole:
            return name
        if view is view.buffer.flat:
            return f"{name}.flat"
        return f"{name}.view({_list(view.shape)}, {_list(view.strides)}, {format_index(view.offset)})"

    def argument(self, argument: Any) -> str:
        match argument:
            case View():
                return self.view(argument)
            case Index():
                return format_index(argument)
            case Handle():
                return self.name(argument)
            case list() | tuple():
                items = ", ".join(map(self.argument, argument))
                return f"[{items}]" if isinstance(argument, list) else f"({items})"
        return repr(argument)
