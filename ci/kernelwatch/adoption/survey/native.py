"""Finds the executables of Google Benchmark and NVBench, and how CMake builds them."""

import re
from collections import Counter
from pathlib import PurePosixPath

from kernelwatch.adoption.survey.cmake import BINARY, Configuration, Target, in_repository
from kernelwatch.adoption.survey.cmake_syntax import UNKNOWN
from kernelwatch.adoption.survey.findings import Findings, LeftOut
from kernelwatch.adoption.survey.scripts import as_argument
from kernelwatch.adoption.survey.tree import BENCHMARK_WORD, TOP, Tree
from kernelwatch.command import Command
from kernelwatch.report.text import counted

_SOURCES = (".cc", ".cpp", ".cxx", ".cu", ".hip", ".c++")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_NVBENCH = re.compile(r"^\s*NVBENCH_BENCH(_TYPES)?\s*\(", re.MULTILINE)
_GOOGLE = re.compile(
    r"^\s*BENCHMARK(_(CAPTURE|F|REGISTER_F|TEMPLATE\w*))?\s*\(|\b(RegisterBenchmark|RunSpecifiedBenchmarks)\s*\(",
    re.MULTILINE,
)
# Catch2 and Folly have a macro of the same name.
_GOOGLE_TYPES = re.compile(r"benchmark::(State|Regis|RunSpec)|benchmark/benchmark\.h|using namespace (::)?benchmark")
_GOOGLE_HEADER = "include/benchmark/benchmark.h"
_REGISTERED = re.compile(r"^\s*(?:BENCHMARK\w*|NVBENCH_BENCH\w*)\s*\(\s*(\w+)", re.MULTILINE)
_RENAMED = re.compile(r'\b(?:set_name|Name)\(\s*"([^"]*)"\s*\)')
_COMPUTED_NAME = re.compile(
    r'RegisterBenchmark|RunSpecifiedBenchmarks|#\s*define.*\\\n|\b(set_name|Name)\((?!\s*"[^"]*"\s*\))'
)
_TEST_RUNNER = re.compile(r"\bRUN_ALL_TESTS\b")
_SWITCH = re.compile(r"bench|perf|test", re.IGNORECASE)
_MOST_SWITCHES = 12


def find_executables(tree: Tree) -> Findings:
    harnesses = _harnesses(tree)
    found = Findings()
    built: set[PurePosixPath] = set()
    reasons: dict[PurePosixPath, str] = {}
    registered: dict[str, set[str]] = {}
    for top in sorted({top for path in harnesses if (top := _cmake_top(tree, path)) is not None}):
        configuration, switches = _configure(tree, top, harnesses)
        build = _build_folder(tree, top)
        targets = []
        for target, sources in _benchmarks(configuration, harnesses):
            if reason := _obstacle(target, build):
                reasons |= dict.fromkeys(sources, reason)
            else:
                targets.append(target.name)
                built.update(sources)
                registered[_program(target, build)] = {name for one in sources for name in _names(tree.text(one))}
        if targets:
            options = ["-DCMAKE_BUILD_TYPE=Release", *(f"-D{name}=ON" for name in switches)]
            found.build.append(("cmake", "-S", as_argument(top), "-B", str(build), *options))
            found.build.append(("cmake", "--build", str(build), "--parallel", "--target", *targets))
    found.commands = _commands(registered)
    for path in sorted(harnesses.keys() - built):
        reason = reasons.get(path, "init found no CMake target that builds it")
        advice = "name its executable in commands, and the steps that make it in build"
        found.left_out.append(LeftOut(path, f"it uses {harnesses[path]}, but {reason}; {advice}"))
    names = " and ".join(sorted({harnesses[path] for path in built}))
    found.summary = f"{counted(len(found.commands), 'CMake target')} of {names}"
    return found


def _names(text: str) -> set[str]:
    """Those of the benchmarks in a source file, with `UNKNOWN` for any that a macro or the running program makes."""
    names = {name for pattern in (_REGISTERED, _RENAMED) for name in pattern.findall(text)}
    return names | {UNKNOWN} if not names or _COMPUTED_NAME.search(text) else names


def _commands(registered: dict[str, set[str]]) -> list[Command]:
    """The gate refuses two commands that have a series of the same name, unless they are named themselves."""
    counts = Counter(name for names in registered.values() for name in names)
    stems = Counter(PurePosixPath(program).name for program in registered)
    commands = []
    for program, names in registered.items():
        may_clash = len(registered) > 1 and (UNKNOWN in names or any(counts[name] > 1 for name in names))
        stem = PurePosixPath(program).name
        name = re.sub(r"[^\w-]", "_", stem if stems[stem] == 1 else program)
        commands.append(Command((program,), name if may_clash else ""))
    return commands


def _harnesses(tree: Tree) -> dict[PurePosixPath, str]:
    """The harness that each source file of benchmarks uses."""
    headers = [path for path in tree.own_files("benchmark.h") if re.search(r"class (\w+ )?State\b", tree.text(path))]
    # A copy of Google Benchmark has benchmarks as its tests, and an imitation of it has none of its options.
    copies = [path.parents[2] for path in headers if path.match(_GOOGLE_HEADER)]
    imitations = [f'{path.parent.name}/{path.name}"' for path in headers if path.parent.name != "benchmark"]
    found = {}
    for path in tree.own_files(*_SOURCES):
        text = tree.text(path)
        harness = _harness(text)
        if harness and not any(map(path.is_relative_to, copies)) and not any(one in text for one in imitations):
            found[path] = harness
    return found


def _harness(text: str) -> str:
    if "BENCH" not in text and "Benchmark" not in text:
        return ""
    code = _COMMENT.sub("", text)
    if _NVBENCH.search(code):
        return "NVBench"
    is_google = _GOOGLE.search(code) and _GOOGLE_TYPES.search(code)
    return "Google Benchmark" if is_google and not _TEST_RUNNER.search(code) else ""


def _cmake_top(tree: Tree, source: PurePosixPath) -> PurePosixPath | None:
    return next((folder for folder in reversed(source.parents) if tree.has(folder / "CMakeLists.txt")), None)


def _configure(tree: Tree, top: PurePosixPath, harnesses: dict[PurePosixPath, str]) -> tuple[Configuration, list[str]]:
    """Switches on the fewest options that bring the benchmarks in. One option may uncover the next."""

    def worth(configuration: Configuration) -> int:
        return sum(not _obstacle(target, TOP) for target, _ in _benchmarks(configuration, harnesses))

    best = Configuration(tree, top)
    chosen: list[str] = []
    tried: list[str] = []
    latest = best
    while len(tried) < _MOST_SWITCHES:
        untried = [name for name in latest.switches if _is_switch(name) and name not in tried]
        if not untried:
            break
        tried.append(min(untried, key=lambda name: not BENCHMARK_WORD.search(name)))
        latest = Configuration(tree, top, tried)
        if worth(latest) > worth(best):
            best, chosen = latest, list(tried)
    for name in reversed(chosen.copy()):
        fewer = [one for one in chosen if one != name]
        if worth(configuration := Configuration(tree, top, fewer)) >= worth(best):
            best, chosen = configuration, fewer
    return best, chosen


def _is_switch(name: str) -> bool:
    is_negative = re.search(r"(^|_)(NO|DISABLE|SKIP|WITHOUT|FOUND)(_|$)", name, re.IGNORECASE)
    return bool(name.isidentifier() and _SWITCH.search(name) and not is_negative)


def _benchmarks(
    configuration: Configuration, harnesses: dict[PurePosixPath, str]
) -> list[tuple[Target, list[PurePosixPath]]]:
    """The executables whose sources register benchmarks, each with those sources."""
    found = []
    for target in configuration.targets.values():
        sources = [path for path in map(in_repository, target.sources) if path is not None and path in harnesses]
        is_test = any(re.search(r"gtest_main|gmock_main|GTest::Main", name) for name in target.libraries)
        if target.is_executable and sources and not is_test:
            found.append((target, sources))
    return found


def _obstacle(target: Target, build: PurePosixPath) -> str:
    if UNKNOWN in target.name or target.name.startswith("-"):
        return "init cannot work out the name of its CMake target"
    if not target.is_certain:
        return f"init cannot tell whether CMake makes the target {target.name}"
    return "" if _program(target, build) else f"init cannot work out where CMake puts {target.name}"


def _program(target: Target, build: PurePosixPath) -> str:
    """Its path from the top of the repository, or nothing."""
    if target.path.startswith(f"{BINARY}/"):
        return str(build) + target.path.removeprefix(BINARY)
    path = in_repository(target.path)
    if path is None:
        return ""
    # A bare name would be looked for on PATH.
    return f"./{path}" if path.parent == TOP else as_argument(path)


def _build_folder(tree: Tree, top: PurePosixPath) -> PurePosixPath:
    """Not one that the repository has files in."""
    folder = top / "build"
    is_taken = tree.has(folder) or (folder in tree.folders and not tree.has(folder / "CMakeCache.txt"))
    return top / "build-benchmarks" if is_taken else folder
