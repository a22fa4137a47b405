"""The IR as text. Nothing is left out, so the text of a program can serve as its cache key."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import Any

from solder.ir.dtypes import DTYPES
from solder.ir.effects import Check, Scatter, Store
from solder.ir.index import ZERO, Atom, FloorDiv, Index, Mod, Symbol, Var
from solder.ir.mask import ALWAYS, Mask
from solder.ir.memory import Buffer, View
from solder.ir.node import Node
from solder.ir.program import Allocate, Call, Handle, Kernel, Matmul, Program, Release, Step, Tiling, Variable
from solder.ir.values import Apply, Cast, Const, Dot, IndexValue, Indirect, Load, MaskValue, Reduce, Scan, Value


def polynomial(index: Index, name: Callable[[Atom], str]) -> str:
    """An index in the infix notation that Python and C++ share."""
    text = ""
    for monomial, factor in sorted(index.terms, key=lambda term: term[1] < 0):
        factors = [str(abs(factor))] * (abs(factor) != 1 or not monomial) + [name(atom) for atom in monomial]
        sign = (" - " if factor < 0 else " + ") if text else "-" * (factor < 0)
        text += sign + "*".join(factors)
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


def _list(indices: Iterable[Index], names: dict[Node, str] | None = None) -> str:
    return f"[{', '.join(format_index(index, names) for index in indices)}]"


def _type(buffer: Buffer) -> str:
    dtype = DTYPES[buffer.dtype].short if buffer.dtype in DTYPES else buffer.dtype
    alias = f" in {buffer.base.name}" if buffer.base else ""
    return f"{dtype}{_list(buffer.shape)}{_list(buffer.strides)} {buffer.device}{alias}"


def _declaration(variable: Variable) -> str:
    if isinstance(variable, Symbol):
        return f"{variable.name}: {variable.low}..{variable.high} like {variable.example}"
    return f"{variable.name}: {_type(variable)}" if isinstance(variable, Buffer) else variable.name


def _view(view: View) -> str:
    if view is view.buffer.whole:
        return view.buffer.name
    if view is view.buffer.flat:
        return f"{view.buffer.name}.flat"
    return f"{view.buffer.name}.view({_list(view.shape)}, {_list(view.strides)}, {format_index(view.offset)})"


def _argument(argument: Any) -> str:
    match argument:
        case View():
            return _view(argument)
        case Index():
            return format_index(argument)
        case Handle():
            return argument.name
        case list() | tuple():
            items = ", ".join(map(_argument, argument))
            return f"[{items}]" if isinstance(argument, list) else f"({items})"
    return repr(argument)


def format_mask(mask: Mask, names: dict[Node, str] | None = None) -> str:
    return " and ".join(comparison(c, lambda index: format_index(index, names)) for c in mask.conditions)


def _value(value: Value, names: dict[Node, str]) -> str:
    match value:
        case Const():
            return value.literal
        case IndexValue():
            return format_index(value.index, names)
        case MaskValue():
            return format_mask(value.mask, names)
        case Load():
            guard = "" if value.mask is ALWAYS else f" if {format_mask(value.mask, names)}"
            return f"{_view(value.view)}{_list(value.index, names)}{guard}"
        case Cast():
            return f"cast {names[value.operand]}"
        case Reduce() | Scan():
            return f"{type(value).__name__.lower()} {value.op} {names[value.body]}"
    assert isinstance(value, Apply | Dot)
    return f"{value.op if isinstance(value, Apply) else 'dot'} {', '.join(names[child] for child in value.children)}"


def _tiling(tiling: Tiling) -> str:
    chosen = {one.name: getattr(tiling, one.name) for one in fields(tiling) if getattr(tiling, one.name) != one.default}
    return f"Tiling({', '.join(f'{name}={_argument(setting)}' for name, setting in chosen.items())})"


def _kernel(kernel: Kernel) -> list[str]:
    def ranges(axes: tuple[Var, ...]) -> str:
        return ", ".join(f"{axis.name} < {format_index(axis.size)}" for axis in axes)

    head = f"kernel({ranges(kernel.axes)})" + (f" reduce({ranges(kernel.reduced)})" if kernel.reduced else "")
    lines = [f"{head}{f' {_tiling(kernel.tiling)}' if kernel.tiling else ''}:  # {', '.join(kernel.origins)}"]
    names: dict[Node, str] = {}
    for node in kernel.nodes:
        if isinstance(node, Value):
            lines.append(f"  %{len(names)}: {DTYPES[node.dtype].short} = {_value(node, names)}")
            names[node] = f"%{len(names)}"
        elif isinstance(node, Store):
            how = f" ({node.op}) if {names[node.when]}" if isinstance(node, Scatter) else ""
            lines.append(f"  {_view(node.view)}{_list(node.index, names)} = {names[node.value]}{how}")
        elif isinstance(node, Check):
            lines.append(f"  check {names[node.condition]} or {node.error.__name__}({node.message!r})")
    if kernel.limit:
        return [f"if {format_mask(kernel.limit[0])}:", *_indented(lines), "else:", *_indented(_kernel(kernel.limit[1]))]
    return lines


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _function(function: Callable[..., Any] | Handle) -> str:
    if isinstance(function, Handle):
        return function.name
    return function.__name__ if inspect.isfunction(function) or inspect.isclass(function) else str(function)


def _step(step: Step) -> list[str]:
    match step:
        case Kernel():
            return _kernel(step)
        case Matmul():
            return ["either:", *_indented([*(_step(call)[0] for call in step.calls), *_kernel(step.kernel)])]
        case Allocate():
            return [f"allocate {step.buffer.name}"]
        case Release():
            return [f"release {', '.join(variable.name for variable in step.reads)}"]
    assert isinstance(step, Call)
    function = _function(step.function)
    arguments = [*map(_argument, step.args), *(f"{key}={_argument(item)}" for key, item in step.kwargs.items())]
    result = f"{_declaration(step.result)} = " if step.result else ""
    updates = "".join(f" updating {buffer.name}" for buffer in step.mutates)
    return [f"{result}{function}({', '.join(arguments)}){updates}"]


def format_program(program: Program) -> str:
    lines = [f"input {_declaration(variable)}" for variable in program.inputs]
    owned = dict.fromkeys(
        written for step in program.steps for written in step.writes if written not in program.borrowed
    )
    lines += [f"buffer {_declaration(buffer)}" for buffer in owned]
    lines += [line for step in program.steps for line in _step(step)]
    return "\n".join([*lines, f"return {_argument(program.outputs)}"]) + "\n"
