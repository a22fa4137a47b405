"""Finds the tests that use pytest-benchmark's fixture."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath

from kernelwatch.adoption.survey.findings import Findings, LeftOut
from kernelwatch.adoption.survey.imports import Imports
from kernelwatch.adoption.survey.modules import Function, Module, Modules, parameters, required_parameters
from kernelwatch.adoption.survey.pytest_config import PytestConfig, config_above
from kernelwatch.adoption.survey.scripts import as_argument
from kernelwatch.adoption.survey.tree import BENCHMARK_WORD, Tree
from kernelwatch.command import Command
from kernelwatch.report.text import counted

_FIXTURE = "benchmark"
_AS_PARAMETER = re.compile(r"[(,]\s*benchmark\s*[,:)]|^\s+benchmark\s*[,:]", re.MULTILINE)


def find_tests(modules: Modules) -> Findings:
    tree, imports, found = modules.tree, Imports(modules), Findings()
    by_config: dict[PurePosixPath, list[PurePosixPath]] = defaultdict(list)
    for path in tree.benchmark_candidates:
        module = modules.parse(path) if _AS_PARAMETER.search(tree.text(path)) else None
        if not module or not any(_FIXTURE in parameters(one) for _, one in _functions(module)):
            continue
        config = config_above(tree, path)
        if not _has_benchmarks(module, config) or _has_own_fixture(module, modules):
            continue
        needs = imports.needs(module)
        if package := tree.other_package(path):
            found.left_out.append(
                LeftOut(path, f"it belongs to the package in {package}, which source_dirs must then name")
            )
        elif reason := imports.obstacle(needs):
            found.left_out.append(LeftOut(path, reason))
        else:
            by_config[config.folder].append(path)
            found.imports |= needs.outside | imports.of_library(module) | {"pytest", "pytest_benchmark"}
    # One run of pytest reads one configuration.
    for files in by_config.values():
        config = config_above(tree, files[0])
        options, plugins = config.overrides()
        found.imports |= plugins
        paths = map(as_argument, _narrowest(files, config, tree))
        found.commands.append(Command(("pytest", *paths, "--benchmark-only", *options)))
    found.summary = f"{counted(sum(map(len, by_config.values())), 'file')} of pytest-benchmark tests"
    return found


def _functions(module: Module) -> Iterator[tuple[ast.ClassDef | None, Function]]:
    for node in module.syntax.body:
        if isinstance(node, Function):
            yield None, node
        elif isinstance(node, ast.ClassDef):
            yield from ((node, one) for one in node.body if isinstance(one, Function))


def _has_benchmarks(module: Module, config: PytestConfig) -> bool:
    for owner, function in _functions(module):
        if not config.collects_function(function.name) or (owner and not config.collects_class(owner.name)):
            continue
        marks = [ast.unparse(one) for one in (*function.decorator_list, *(owner.decorator_list if owner else ()))]
        is_skipped = any(mark.partition("(")[0].endswith("mark.skip") for mark in marks)
        if _FIXTURE in required_parameters(function) and not is_skipped and _uses_fixture(function):
            return True
    return False


def _uses_fixture(test: Function) -> bool:
    for decorator in test.decorator_list:
        if isinstance(decorator, ast.Call) and "parametrize" in ast.unparse(decorator.func) and decorator.args:
            names = ast.unparse(decorator.args[0])
            if _FIXTURE in re.findall(r"\w+", names):
                return False
    return any(isinstance(node, ast.Name) and node.id == _FIXTURE for node in ast.walk(test))


def _has_own_fixture(module: Module, modules: Modules) -> bool:
    """Whether a fixture of that name hides the plugin's, and does not wrap it."""
    conftests = (folder / "conftest.py" for folder in module.path.parents)
    for one in (module, *map(modules.parse, filter(modules.tree.has, conftests))):
        for _, function in _functions(one) if one else ():
            marks = " ".join(map(ast.unparse, function.decorator_list))
            is_named = function.name == _FIXTURE or f"name='{_FIXTURE}'" in marks
            if is_named and "fixture" in marks and _FIXTURE not in parameters(function):
                return True
    return False


def _narrowest(files: list[PurePosixPath], config: PytestConfig, tree: Tree) -> list[PurePosixPath]:
    """A folder of benchmarks stands for its files, so that new ones count. It must not bring other tests along."""
    others = set(filter(config.collects_file, tree.own_files(".py"))).difference(files)
    mixed = {folder for path in others for folder in path.parents}
    # pytest collects a file of any name if it is given the file itself.
    mixed |= {folder for path in files if not config.collects_file(path) for folder in path.parents}
    paths = []
    for path in files:
        folders = [one for one in path.parents if one not in mixed and BENCHMARK_WORD.search(one.name)]
        paths.append(folders[-1] if folders else path)
    return sorted(set(paths))
