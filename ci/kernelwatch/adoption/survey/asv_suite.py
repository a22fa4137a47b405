"""Finds a folder of `@benchmark` functions or of asv's benchmarks."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from kernelwatch.adoption.survey.findings import LeftOut
from kernelwatch.adoption.survey.imports import Imports
from kernelwatch.adoption.survey.modules import Function, Module, Modules, dotted, is_main_guard, required_parameters
from kernelwatch.adoption.survey.reach import Tracer
from kernelwatch.adoption.survey.tree import BENCHMARK_WORD, TOP

_PREFIX = re.compile(r"(time|timeraw|track|mem|peakmem)_.|(Time|Timeraw|Track|Mem|PeakMem)[A-Z_].")
_DEFINITION = re.compile(f"def +({_PREFIX.pattern})")
_PARAMS = re.compile(r"^(\w+\.)?params =|def setup_cache|@.*parameterize", re.MULTILINE)
_MOVE = "move it to a folder of its own, such as asv_benchmarks/, and run init again"
_SETTING_UP = re.compile(r"seed|set_|warn|logging|environ|register|config|path\.|use$|append|update|extend|setattr")


@dataclass
class Suite:
    folder: PurePosixPath | None = None
    files: list[PurePosixPath] = field(default_factory=list)
    imports: set[str] = field(default_factory=set)
    left_out: list[LeftOut] = field(default_factory=list)

    @property
    def packages(self) -> list[PurePosixPath]:
        """The folders that need an `__init__.py` for asv to look inside."""
        return sorted(
            {one for path in self.files for one in path.parents if self.folder and one.is_relative_to(self.folder)}
        )


def suite_files(modules: Modules) -> list[PurePosixPath]:
    found = []
    for path in modules.tree.benchmark_candidates:
        text = modules.tree.text(path)
        is_possible = (BENCHMARK_WORD.search(str(path.parent)) or "kernelwatch" in text) and _DEFINITION.search(text)
        if is_possible and (module := modules.parse(path)) and _declares_benchmarks(module):
            found.append(path)
    return found


def find_suite(modules: Modules) -> Suite:
    """The largest that asv can import. A project has one."""
    groups = defaultdict(list)
    for path in suite_files(modules):
        named = [folder for folder in path.parents if BENCHMARK_WORD.search(folder.name)]
        groups[named[-1] if named else path.parent].append(path)
    found = Suite()
    for outermost, files in sorted(groups.items(), key=lambda group: -len(group[1])):
        folder = PurePosixPath(os.path.commonpath([path.parent for path in files]))
        # Relative imports may lead up to the top of the package.
        while folder != outermost and any(_climbs_out(modules.parse(path), folder) for path in files):
            folder = folder.parent
        suite = Suite(folder, files, left_out=found.left_out)
        reason = f"asv takes one folder, which is {found.folder}" if found.folder else _obstacle(suite, modules)
        if reason:
            found.left_out += [LeftOut(path, reason) for path in files]
        else:
            found = suite
    imports = Imports(modules)
    for module in filter(None, map(modules.parse, found.files)):
        found.imports |= (imports.needs(module).outside - {"kernelwatch", "asv_runner"}) | imports.of_library(module)
    return found


def _climbs_out(module: Module | None, folder: PurePosixPath) -> bool:
    return bool(module and any(one.level > len(module.path.relative_to(folder).parts) for one in module.required))


def _obstacle(suite: Suite, modules: Modules) -> str:
    tree = modules.tree
    if suite.folder in (TOP, tree.source) or modules.is_library(suite.files[0]):
        return f"asv would import all the code beside it; {_MOVE}"
    packages, imports, tracer = set(suite.packages), Imports(modules), Tracer(modules)
    for path in sorted(tree.own_files(".py"), key=lambda path: len(path.parts)):
        if path.name == "__init__.py" and path.parent.parent in packages:
            packages.add(path.parent)
    for path in tree.own_files(".py"):
        if path.parent not in packages:
            continue
        module = modules.parse(path)
        if not module:
            return f"asv imports the whole folder, and {path} has a syntax error"
        if path in suite.files:
            continue
        needs = imports.needs(module)
        if _runs_on_import(module, tracer):
            return f"asv imports the whole folder, which would run {path}; {_MOVE}"
        if imports.obstacle(needs) or needs.homes - {tree.source}:
            return f"asv imports the whole folder, and could not import {path}; {_MOVE}"
        if name := next((one.name for _, one in _named_for_asv(module)), None):
            return f"asv would take {name} in {path} for a benchmark; {_MOVE}"
    return ""


def _runs_on_import(module: Module, tracer: Tracer) -> bool:
    unguarded = [node for node in module.syntax.body if not is_main_guard(node)]
    acting = [node for node in module.statements if node in unguarded]
    if tracer.reach(module, acting).timers:
        return True
    for node in unguarded:
        if isinstance(node, Function | ast.ClassDef):
            continue
        for inner in ast.walk(node):
            match inner:
                case ast.Raise() if inner is node:
                    return True
                case ast.Call(func=ast.Attribute(attr="parse_args" | "perf_counter" | "time" | "timeit")):
                    return True
                case ast.Expr(value=ast.Call(func=called)) if not isinstance(node, ast.Try | ast.If):
                    if not _SETTING_UP.search(ast.unparse(called)):
                        return True
    return False


def _named_for_asv(module: Module) -> Iterator[tuple[ast.ClassDef | None, Function]]:
    for node in module.syntax.body:
        if isinstance(node, Function) and _PREFIX.match(node.name):
            yield None, node
        elif isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            yield from ((node, one) for one in node.body if isinstance(one, Function) and _PREFIX.match(one.name))


def _declares_benchmarks(module: Module) -> bool:
    functions = list(_named_for_asv(module))
    is_ours = any(one.parts[:1] == ("kernelwatch",) for imports in module.aliases.values() for one in imports)
    if is_ours and any(function.decorator_list for _, function in functions):
        return True
    return any(_is_benchmark(function, owner, module) for owner, function in functions)


def _is_benchmark(function: Function, owner: ast.ClassDef | None, module: Module) -> bool:
    """A script's helper is often named `time_something` too. It is called, takes arguments or returns the time."""
    calls = (node.func for node in module.nodes if isinstance(node, ast.Call))
    if any(dotted(called)[-1:] == (function.name,) for called in calls):
        return False
    if re.search(r"property|contextmanager|fixture", " ".join(map(ast.unparse, function.decorator_list))):
        return False
    methods = {one.name: one for one in (owner.body if owner else ()) if isinstance(one, Function)}
    if "__init__" in methods and required_parameters(methods["__init__"]):
        return False
    is_swept = owner and any(
        isinstance(one, ast.Assign) and dotted(one.targets[0]) == ("params",) for one in owner.body
    )
    if is_swept or "setup" in methods or _PARAMS.search(module.text):
        return True
    returns = any(isinstance(node, ast.Return) and node.value for node in function.body)
    if returns and function.name.startswith("time_") and not owner:
        return False
    return not required_parameters(function) and not function.args.vararg
