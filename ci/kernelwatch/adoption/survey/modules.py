"""A repository's Python files as syntax trees: what each defines, imports and runs."""

import ast
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import PurePosixPath

from kernelwatch.adoption.survey.tree import BENCHMARK_WORD, TOP, Tree

Function = ast.FunctionDef | ast.AsyncFunctionDef
_SCRIPT_FOLDERS = ("examples", "tutorials", "scripts", "tools", "test", "tests")


@dataclass(frozen=True)
class Import:
    parts: tuple[str, ...]
    level: int = 0
    """The number of leading dots."""


@dataclass(eq=False)
class Module:
    path: PurePosixPath
    text: str
    syntax: ast.Module
    definitions: dict[str, list[ast.AST]] = field(default_factory=lambda: defaultdict(list))
    statements: list[ast.AST] = field(default_factory=list)
    """What it does when run as a script, besides defining and importing. A compound statement is kept whole."""

    def __post_init__(self) -> None:
        for node in _top_level(self.syntax.body):
            if isinstance(node, Function | ast.ClassDef):
                self.definitions[node.name].append(node)
            elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                for name in _assigned_names(node):
                    self.definitions[name].append(node.value)
        self.statements = [node for node in self.syntax.body if _acts(node)]

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return list(ast.walk(self.syntax))

    @cached_property
    def aliases(self) -> dict[str, list[Import]]:
        """What each imported name stands for, wherever it is imported. Star imports are under `*`."""
        found = defaultdict(list)
        for node in self.nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    parts = tuple(alias.name.split("."))
                    found[alias.asname or parts[0]].append(Import(parts if alias.asname else parts[:1]))
            elif isinstance(node, ast.ImportFrom):
                source = _source_of(node)
                for alias in node.names:
                    member = Import((*source.parts, alias.name), source.level)
                    found[alias.asname or alias.name].append(source if alias.name == "*" else member)
        return dict(found)

    @cached_property
    def required(self) -> list[Import]:
        """The modules that it imports whatever happens."""
        found = []
        for node in self.syntax.body:
            for inner in node.body if is_main_guard(node) and isinstance(node, ast.If) else [node]:
                if isinstance(inner, ast.Import):
                    found += [Import(tuple(alias.name.split("."))) for alias in inner.names]
                elif isinstance(inner, ast.ImportFrom):
                    found.append(_source_of(inner))
        return found

    @property
    def executed(self) -> list[ast.stmt]:
        """Everything outside its definitions, assignments included."""
        return [node for node in self.syntax.body if not isinstance(node, Function | ast.ClassDef)]

    @cached_property
    def edits_path(self) -> bool:
        return "sys.path" in self.text

    def full_name(self, node: ast.AST) -> str:
        """As `triton.testing.do_bench`, however it was imported. Empty for what is no name."""
        parts = dotted(node)
        if parts and parts[0] in self.aliases:
            parts = (*self.aliases[parts[0]][0].parts, *parts[1:])
        return ".".join(parts)


class Modules:
    """Parses each file once, when it is first asked for."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        # These are asked for each name that a script uses.
        self.is_library = cache(self._is_library)
        self.locate = cache(self._locate)
        self._file = cache(self._find_file)
        self._parsed: dict[PurePosixPath, Module | None] = {}

    def parse(self, path: PurePosixPath) -> Module | None:
        if path not in self._parsed:
            text = self.tree.text(path)
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._parsed[path] = Module(path, text, ast.parse(text))
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                self._parsed[path] = None
        return self._parsed[path]

    def home(self, wanted: Import, importer: Module, script: Module | None = None) -> PurePosixPath | None:
        """The folder of the repository in which the import starts, or None if it comes from outside.

        The `script` that is run decides the import path. If it is not known, the importer stands in for it.
        """
        script = script or importer
        if wanted.level:
            parents = importer.path.parents
            return parents[wanted.level - 1] if wanted.level <= len(parents) else None
        first = wanted.parts[0]
        folders = [self.tree.source, TOP, *(script.path.parents if script.edits_path else ())]
        # A script has its own folder on the path, while a library's module has not.
        if not self.is_library(script.path):
            folders.insert(0, script.path.parent)
        for folder in folders:
            file = self._file(folder / first)
            if file and file != importer.path:
                return folder
        # A folder without `__init__.py` yields to an installed package of its name.
        if first in ("torch", "triton", "cuda") or is_installed(first):
            return None
        if script.edits_path:
            folders += [one for one in self._folders_by_module.get(first, []) if self._may_be_added(one, script)]
        holders = (one for one in folders if one / first in self._python_folders or self._file(one / first))
        return next((one for one in holders if self._file(one / first) != importer.path), None)

    def _locate(
        self, wanted: Import, importer: Module, script: Module | None = None
    ) -> tuple[Module, tuple[str, ...]] | None:
        """The repository's module that the longest part of the name leads to, and the rest of the name."""
        home = self.home(wanted, importer, script)
        if home is None:
            return None
        for length in range(len(wanted.parts), -1 if wanted.level else 0, -1):
            if file := self._file(home.joinpath(*wanted.parts[:length])):
                module = self.parse(file)
                return (module, wanted.parts[length:]) if module else None
        return None

    def exists(self, home: PurePosixPath, wanted: Import) -> bool:
        """Counts what git ignores, such as a generated or a compiled module."""
        path = self.tree.root / home.joinpath(*wanted.parts)
        return path.is_dir() or any(path.parent.glob(f"{path.name}.*"))

    def _is_library(self, path: PurePosixPath) -> bool:
        """Whether it lies in a package, and not among that package's benchmarks."""
        if not path.is_relative_to(self.tree.source) or BENCHMARK_WORD.search(str(path)):
            return False
        first, *others = path.relative_to(self.tree.source).parts
        if self.tree.source != TOP:
            return first not in _SCRIPT_FOLDERS
        return bool(others) and first not in _SCRIPT_FOLDERS and self.tree.has(TOP / first / "__init__.py")

    def _may_be_added(self, folder: PurePosixPath, script: Module) -> bool:
        """A folder that a script adds to the import path is named in a string, and is no package."""
        is_named = re.search(f"[\"'/]{re.escape(folder.name)}[\"'/]", script.text)
        return bool(is_named) and not self.tree.has(folder / "__init__.py")

    def _find_file(self, stem: PurePosixPath) -> PurePosixPath | None:
        options = stem / "__init__.py", stem.parent / f"{stem.name}.py"
        return next(filter(self.tree.has, options), None)

    @cached_property
    def _folders_by_module(self) -> dict[str, list[PurePosixPath]]:
        found = defaultdict(list)
        for path in self.tree.own_files(".py"):
            module = path.parent if path.name == "__init__.py" else path
            found[module.stem].append(module.parent)
        return found

    @cached_property
    def _python_folders(self) -> set[PurePosixPath]:
        return {
            folder
            for parent in {path.parent for path in self.tree.own_files(".py")}
            for folder in (parent, *parent.parents)
        }


def is_installed(name: str) -> bool:
    """Finding a top-level module does not import it. A bare folder on the path does not count."""
    if name in sys.stdlib_module_names or name == "__main__":
        return True
    with suppress(ValueError):
        spec = find_spec(name)
        return bool(spec and (spec.origin or "site-packages" in str(spec.submodule_search_locations)))
    return False


def dotted(node: ast.AST) -> tuple[str, ...]:
    """The parts of `a.b.c`, or none if the expression is anything else."""
    parts: list[str] = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return (node.id, *reversed(parts)) if isinstance(node, ast.Name) else ()


def is_main_guard(node: ast.AST) -> bool:
    if not isinstance(node, ast.If):
        return False
    return any(isinstance(one, ast.Constant) and one.value == "__main__" for one in ast.walk(node.test))


def parameters(function: Function) -> list[str]:
    arguments = function.args
    return [one.arg for one in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]


def required_parameters(function: Function) -> list[str]:
    positional = [one.arg for one in (*function.args.posonlyargs, *function.args.args)]
    return [name for name in positional[: len(positional) - len(function.args.defaults)] if name not in ("self", "cls")]


def _source_of(node: ast.ImportFrom) -> Import:
    return Import(tuple(node.module.split(".")) if node.module else (), node.level)


def _top_level(body: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """The statements outside any function or class."""
    for node in body:
        yield node
        if not isinstance(node, Function | ast.ClassDef):
            for block in ("body", "orelse", "handlers", "finalbody"):
                yield from _top_level(getattr(node, block, []))


def _assigned_names(node: ast.Assign | ast.AnnAssign) -> list[str]:
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    return [one.id for target in targets for one in ast.walk(target) if isinstance(one, ast.Name)]


def _acts(node: ast.stmt) -> bool:
    """An assignment does not: `bench = partial(do_bench, rep=10)` times nothing until something uses the name."""
    if is_main_guard(node):
        return True
    return any(
        isinstance(one, ast.For | ast.While | ast.Assert)
        or (isinstance(one, ast.Expr) and not isinstance(one.value, ast.Constant))
        for one in _top_level([node])
    )
