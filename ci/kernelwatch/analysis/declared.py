"""Reads `higher_is_better` of a class or a module from the suite's source, as stock asv records only a function's.

The suite is not imported: that could need a GPU, or the project built. So only a literal `True` or `False` is seen.
"""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path

from kernelwatch.results.described import Benchmark, from_name

_Module = tuple[str, ...]


def with_declared_directions(names: set[str], listed: Mapping[str, Benchmark], suite: Path) -> dict[str, Benchmark]:
    """`listed`, with the direction that the source in `suite` gives each of these benchmarks, where it has none."""
    source, found = _Source(suite), dict(listed)
    for name in names:
        benchmark, path = listed.get(name) or from_name(name), tuple(name.split(".")[:-1])
        if benchmark.higher_is_better is not None or not all(map(str.isidentifier, path)) or not path:
            continue
        # The path ends in a module, or in a class within one.
        module, class_name = (path, "") if source.body(path) else (path[:-1], path[-1])
        directions = chain(source.of_class(module, class_name, set()), _assigned(source.body(module)))
        if (direction := next(directions, None)) is not None:
            found[name] = replace(benchmark, higher_is_better=direction)
    return found


class _Source:
    def __init__(self, suite: Path) -> None:
        self._suite = suite
        self.body = cache(self._parse)

    def of_class(self, module: _Module, name: str, seen: set[tuple[_Module, str]]) -> Iterator[bool]:
        """The directions of a class and then of its bases, as far as they are in the suite."""
        if (module, name) in seen:
            return
        seen.add((module, name))
        for statement in self.body(module):
            if isinstance(statement, ast.ClassDef) and statement.name == name:
                yield from _assigned(statement.body)
                for base in statement.bases:
                    *owner, base_name = ast.unparse(base).split(".")
                    yield from self.of_class(self._imported(module, owner) if owner else module, base_name, seen)
            elif isinstance(statement, ast.ImportFrom):
                for alias in statement.names:
                    if (alias.asname or alias.name) in (name, "*"):
                        original = name if alias.name == "*" else alias.name
                        yield from self.of_class(self._origin(module, statement), original, seen)

    def _imported(self, module: _Module, dotted: list[str]) -> _Module:
        """The module that such a name stands for in `module`."""
        for statement in self.body(module):
            if isinstance(statement, ast.ImportFrom):
                for alias in statement.names:
                    if (alias.asname or alias.name) == dotted[0]:
                        return (*self._origin(module, statement), alias.name, *dotted[1:])
        return self._within_suite(dotted)

    def _origin(self, module: _Module, statement: ast.ImportFrom) -> _Module:
        parts = statement.module.split(".") if statement.module else []
        if not statement.level:
            return self._within_suite(parts)
        package = module if self._suite.joinpath(*module).is_dir() else module[:-1]
        return (*package[: max(len(package) - statement.level + 1, 0)], *parts)

    def _within_suite(self, parts: list[str]) -> _Module:
        return tuple(parts[1:] if parts[0] == self._suite.name else parts)

    def _parse(self, module: _Module) -> list[ast.stmt]:
        path = self._suite.joinpath(*module)
        try:
            return ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()).body
        except (OSError, SyntaxError, ValueError):
            return []


def _assigned(body: list[ast.stmt]) -> Iterator[bool]:
    for statement in reversed(body):
        match statement:
            case ast.Assign([ast.Name("higher_is_better")], ast.Constant(bool(value))):
                yield value
            case ast.AnnAssign(ast.Name("higher_is_better"), _, ast.Constant(bool(value))):
                yield value
