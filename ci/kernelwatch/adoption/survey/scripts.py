"""Finds the Python scripts that reach a timer, and can be started bare."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from kernelwatch.adoption.survey.findings import Findings, LeftOut
from kernelwatch.adoption.survey.imports import Imports, Needs
from kernelwatch.adoption.survey.modules import Module, Modules
from kernelwatch.adoption.survey.reach import TUNING, Reach, Tracer
from kernelwatch.adoption.survey.tree import BENCHMARK_WORD, TOP
from kernelwatch.command import Command
from kernelwatch.report.text import counted

_TEST = re.compile(r"(^|/)(tests?/|test_|conftest\.py)|_test\.py")
_TIMER_MODULES = {"NVBench": "cuda.bench", "torch.utils.benchmark": "torch"}


@dataclass(frozen=True)
class _Script:
    module: Module
    reach: Reach
    needs: Needs


def find_scripts(modules: Modules) -> Findings:
    tracer, imports, found = Tracer(modules), Imports(modules), Findings()
    scripts = []
    for path in modules.tree.benchmark_candidates:
        is_test = _TEST.search(str(path)) and not BENCHMARK_WORD.search(str(path))
        if is_test or path.name == "__init__.py" or modules.is_library(path) or not (module := modules.parse(path)):
            continue
        reach = tracer.reach(module, module.statements)
        if reach.timers or reach.switches:
            reach.obstacles |= tracer.reach(module, module.executed).obstacles
            scripts.append(_Script(module, reach, imports.needs(module)))

    has_benchmarks = any(BENCHMARK_WORD.search(str(script.module.path)) for script in scripts)
    timers: set[str] = set()
    for script in scripts:
        path = script.module.path
        if purpose := _other_purpose(path, has_benchmarks):
            found.left_out.append(LeftOut(path, purpose, is_benchmark=False))
        elif reason := _obstacle(script, modules) or imports.obstacle(script.needs):
            found.left_out.append(LeftOut(path, reason))
        elif command := _command(script, modules):
            found.commands.append(command)
            found.imports |= (script.needs.outside - {"cuda"}) | imports.of_library(script.module)
            timers |= script.reach.timers
        else:
            found.left_out.append(LeftOut(path, "its imports work neither as a script's nor under python -m"))
    found.imports |= {_TIMER_MODULES.get(timer, "triton") for timer in timers}
    found.summary = f"{counted(len(found.commands), 'script')} timed by {', '.join(sorted(timers))}"
    return found


def _other_purpose(path: PurePosixPath, has_benchmarks: bool) -> str:
    if TUNING.search(str(path)):
        return "it seems to tune kernels"
    is_aside = has_benchmarks and not BENCHMARK_WORD.search(str(path))
    return "by its path, it is not one of the project's benchmarks" if is_aside else ""


def _obstacle(script: _Script, modules: Modules) -> str:
    if script.reach.obstacles:
        return min(script.reach.obstacles)
    if not script.reach.timers:
        return f"it times nothing without {min(script.reach.switches)}"
    if package := modules.tree.other_package(script.module.path):
        return f"it belongs to the package in {package}, which source_dirs must then name"
    return ""


def _command(script: _Script, modules: Modules) -> Command | None:
    """`python FILE` puts the file's folder on the import path, and `python -m` the top folder."""
    path, source = script.module.path, modules.tree.source
    homes = script.needs.homes - {source}
    is_relative = any(one.level for one in script.module.required)
    if not is_relative and homes <= {path.parent}:
        return Command(("python", as_argument(path)))
    stem = path.with_suffix("")
    parts = (stem.relative_to(source) if stem.is_relative_to(source) else stem).parts
    if homes <= {TOP} and not any("." in part or part.startswith("-") for part in parts):
        return Command(("python", "-m", ".".join(parts)))
    return None


def as_argument(path: PurePosixPath) -> str:
    """No program takes it for an option, or for a file of options."""
    return f"./{path}" if str(path).startswith(("-", "@")) else str(path)
