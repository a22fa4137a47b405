"""Reads `higher_is_better` of a class or a module from the suite's source, as stock asv records only a function's.

The suite is not imported: that could need a GPU, or the project built. So only a literal `True` or `False` is seen.
"""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from kernelwatch.results.described import Benchmark, from_name


def with_declared_directions(names: set[str], listed: Mapping[str, Benchmark], suite: Path) -> dict[str, Benchmark]:
    """`listed`, with the direction that the source in `suite` gives each of these benchmarks, where it has none."""

    @cache
    def parse(*module: str) -> ast.Module | None:
        path = suite.joinpath(*module)
        try:
            return ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes())
        except (OSError, SyntaxError, ValueError):
            return None

    found = dict(listed)
    for name in names:
        benchmark, path = listed.get(name) or from_name(name), name.split(".")[:-1]
        if benchmark.higher_is_better is not None or not all(map(str.isidentifier, path)) or not path:
            continue
        # The path ends in a module, or in a class within one.
        module, class_name = (parse(*path), None) if parse(*path) else (parse(*path[:-1]), path[-1])
        if module and (direction := next(_directions(module, class_name), None)) is not None:
            found[name] = replace(benchmark, higher_is_better=direction)
    return found


def _directions(module: ast.Module, class_name: str | None) -> Iterator[bool]:
    """Those of the class, of its bases in this module, and of the module, in that order."""
    classes = {node.name: node for node in module.body if isinstance(node, ast.ClassDef)}
    pending = [class_name]
    while pending:
        if node := classes.pop(pending.pop(0) or "", None):
            yield from _assigned(node.body)
            pending[:0] = [base.id for base in node.bases if isinstance(base, ast.Name)]
    yield from _assigned(module.body)


def _assigned(body: list[ast.stmt]) -> Iterator[bool]:
    for statement in reversed(body):
        match statement:
            case ast.Assign([ast.Name("higher_is_better")], ast.Constant(bool(value))):
                yield value
            case ast.AnnAssign(ast.Name("higher_is_better"), _, ast.Constant(bool(value))):
                yield value
