"""The programs that are one edit simpler than a given one, boldest edits first. Many will not be valid."""

from dataclasses import fields, replace

import torch

from tests.solder.fuzz.program import NAME, Input, Layout, Line, execute, tensors


def simpler_programs(program):
    for edit in (simpler_settings, fewer_outputs, fewer_lines, simpler_inputs, smaller_sizes):
        yield from map(without_unused, edit(program))


def without_unused(program):
    needed, lines = set(program.outputs), []
    for line in reversed(program.lines):
        if not line.targets or needed.intersection(line.targets):
            lines.insert(0, line)
            needed.update(line.operands)
    return replace(program, lines=tuple(lines), inputs=tuple(spec for spec in program.inputs if spec.name in needed))


def simpler_settings(program):
    yield replace(program, dynamic=False, later=())
    yield replace(program, later=())
    for sizes, inputs in zip(program.later, program.calls[1:], strict=True):
        yield replace(program, inputs=inputs, later=())
        yield replace(program, later=(sizes,))
    yield replace(program, inputs=tuple(replace(spec, requires_grad=False) for spec in program.inputs))
    yield replace(program, matmul="auto")
    yield replace(program, budget=1.0)


def fewer_outputs(program):
    if len(program.outputs) > 1:
        yield from (replace(program, outputs=(name,)) for name in program.outputs)
    for name in program.outputs:
        yield replace(program, outputs=tuple(other for other in program.outputs if other != name))


def fewer_lines(program):
    for position in range(len(program.lines) - 1):
        if targets := program.lines[position].targets:
            yield replace(program, lines=program.lines[: position + 1], outputs=targets)
    for position, line in reversed(list(enumerate(program.lines))):
        rest = replace(program, lines=program.lines[:position] + program.lines[position + 1 :])
        if not line.targets:
            yield rest
            continue
        values = values_after(program, position)
        for stand_in in (input_like, permutation_like):
            made = [stand_in(name, values[name], seed=position) for name in line.targets]
            yield replace(rest, inputs=(*rest.inputs, *made))
        for operand in line.operands:
            yield renamed(rest, dict.fromkeys(line.targets, operand))


def values_after(program, position):
    arguments = zip((spec.name for spec in program.inputs), tensors(program.inputs), strict=True)
    return execute("\n".join(map(str, program.lines[: position + 1])), arguments)


def input_like(name, value, seed):
    finite = value.detach()[value.isfinite()].double()
    low, high = (int(finite.min().floor()), int(finite.max().ceil())) if len(finite) else (0, 1)
    layout = Layout() if value.is_contiguous() else Layout(tuple(sorted(range(value.dim()), key=value.stride)))
    flags = {"nonfinite": len(finite) < value.numel(), "requires_grad": value.requires_grad}
    return Input(name, tuple(value.shape), value.dtype, 10_000 + seed, low, high, layout=layout, **flags)


def permutation_like(name, value, seed):
    if value.dtype != torch.int64 or value.dim() != 1:
        return input_like(name, value, seed)
    return Input(name, tuple(value.shape), value.dtype, 10_000 + seed, permutation=True)


def renamed(program, names):
    lines = (Line(line.targets, NAME.sub(lambda m: names.get(m[0], m[0]), line.code)) for line in program.lines)
    outputs = dict.fromkeys(names.get(name, name) for name in program.outputs)
    return replace(program, lines=tuple(lines), outputs=tuple(outputs))


def simpler_inputs(program):
    for spec in program.inputs:
        layouts = [Layout(), *(replace(spec.layout, **{field.name: field.default}) for field in fields(Layout))]
        edits = [{"layout": layout} for layout in layouts] + [
            {"nonfinite": False},
            {"requires_grad": False},
            {"foreign": False},
        ]
        if not spec.permutation:
            edits.append({"dtype": torch.int64 if spec.indexes else torch.float32})
        if sum(other.storage == spec.storage for other in program.inputs) > 1:
            edits.append({"seed": max(other.seed for other in program.inputs) + 1})
        for edit in edits:
            yield replace(program, inputs=tuple(replace(x, **edit) if x is spec else x for x in program.inputs))


def smaller_sizes(program):
    for size in sorted({size for spec in program.inputs for size in spec.shape}, reverse=True):
        for smaller in (1, 2, 3, size // 8, size // 2):
            if 0 < smaller < size:
                later = (tuple((smaller if old == size else old, new) for old, new in call) for call in program.later)
                inputs = (spec.resized({size: smaller}) for spec in program.inputs)
                yield replace(program, inputs=tuple(inputs), later=tuple(later))
