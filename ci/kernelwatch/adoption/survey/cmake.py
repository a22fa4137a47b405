"""Reads a CMake project as CMake would on Linux, far enough to know its executables and where they are built."""

import platform
import posixpath
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from pathlib import PurePosixPath

from kernelwatch.adoption.survey.cmake_syntax import UNKNOWN, Argument, Call, Conditions, parse, truth
from kernelwatch.adoption.survey.cmake_values import computed, items, parsed_arguments
from kernelwatch.adoption.survey.tree import Tree

SOURCE, BINARY = "/source", "/binary"
"""Stand for the top of the repository, and for the build folder."""
_GIVEN = {
    **dict.fromkeys(("UNIX", "LINUX", "CMAKE_HOST_UNIX", "PROJECT_IS_TOP_LEVEL"), "1"),
    **dict.fromkeys(("WIN32", "MSVC", "APPLE", "MINGW", "CYGWIN", "ANDROID", "IOS", "EMSCRIPTEN", "SKBUILD"), ""),
    **dict.fromkeys(("CMAKE_CROSSCOMPILING", "BUILD_SHARED_LIBS", "CMAKE_RUNTIME_OUTPUT_DIRECTORY"), ""),
    "CMAKE_SYSTEM_NAME": "Linux",
    "CMAKE_SYSTEM_PROCESSOR": platform.machine(),
    "CMAKE_BUILD_TYPE": "Release",
    "CMAKE_INSTALL_BINDIR": "bin",
    "CMAKE_BINARY_DIR": BINARY,
}
_PRESENT = re.compile(r"((google|g|nv)?_?bench(mark)?|cuda(toolkit)?|threads)_FOUND|CMAKE_CUDA_COMPILER", re.IGNORECASE)
"""Whoever runs the benchmarks has these."""
_SET_ELSEWHERE = re.compile(r"^CMAKE_|^HAVE_|_(FOUND|VERSION|POPULATED|ADDED|DIR|LIBRARIES|EXECUTABLE)$")
_REFERENCE = re.compile(r"\$(ENV|CACHE)?\{([^${}]*)\}")
_MOST_CALLS, _DEEPEST, _LONGEST_VALUE = 100_000, 60, 1 << 20
_parse = lru_cache(maxsize=1024)(parse)


@dataclass
class Target:
    name: str
    is_executable: bool
    is_certain: bool
    """False under a condition that reading cannot settle."""
    binary_dir: str
    properties: dict[str, str]
    sources: list[str] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)

    @property
    def path(self) -> str:
        folder = self._property("RUNTIME_OUTPUT_DIRECTORY")
        name = self._property("RUNTIME_OUTPUT_NAME") or self._property("OUTPUT_NAME") or self.name
        name = self._property("PREFIX") + name + self._property("RELEASE_POSTFIX") + self._property("SUFFIX")
        path = posixpath.join(self.binary_dir, folder, name).replace("$<CONFIG>", "Release")
        return UNKNOWN if UNKNOWN in path or "$<" in path else posixpath.normpath(path)

    def _property(self, name: str) -> str:
        return self.properties.get(f"{name}_RELEASE") or self.properties.get(name, "")


@dataclass
class _Scope:
    variables: dict[str, str]
    parent: "_Scope | None" = None
    is_certain: bool = True
    depth: int = 0


class _Leave(Exception):
    """`return`, `break` or `continue`, by its name."""


class _TooLong(Exception):
    pass


class Configuration:
    """The result of configuring the project in `top`, with the options in `switched_on`."""

    def __init__(self, tree: Tree, top: PurePosixPath, switched_on: Collection[str] = ()) -> None:
        self.targets: dict[str, Target] = {}
        self.switches: dict[str, None] = {}
        """The options that are off, and the variables that were tested but never set."""
        self._tree, self._calls = tree, 0
        self._functions: dict[str, Call] = {}
        self._mentioned: set[str] = set()
        """Every argument so far. A command that is not read may set a variable of that name, or with that prefix."""
        self._cache = dict.fromkeys(switched_on, "ON")
        source = posixpath.normpath(f"{SOURCE}/{top}")
        with suppress(_TooLong, RecursionError):
            self._enter(source, BINARY, _Scope(_GIVEN | {"CMAKE_SOURCE_DIR": source}))

    def _enter(self, source: str, binary: str, scope: _Scope) -> None:
        variables = scope.variables | {"CMAKE_CURRENT_SOURCE_DIR": source, "CMAKE_CURRENT_BINARY_DIR": binary}
        self._read(f"{source}/CMakeLists.txt", _Scope(variables, scope, scope.is_certain, scope.depth))

    def _read(self, path: str, scope: _Scope) -> None:
        if (file := in_repository(path)) is None or not self._tree.has(file):
            return
        before = scope.variables.get("CMAKE_CURRENT_LIST_DIR", "")
        scope.variables["CMAKE_CURRENT_LIST_DIR"] = posixpath.dirname(path)
        with suppress(_Leave):
            self._run(_parse(self._tree.text(file)), replace(scope))
        scope.variables["CMAKE_CURRENT_LIST_DIR"] = before

    def _run(self, calls: list[Call], scope: _Scope) -> None:
        if scope.depth >= _DEEPEST:
            return
        inner = replace(scope, depth=scope.depth + 1)
        try:
            for call in calls:
                self._calls += 1
                if self._calls > _MOST_CALLS:
                    raise _TooLong
                self._call(call, inner)
        finally:
            scope.is_certain = inner.is_certain

    def _call(self, call: Call, scope: _Scope) -> None:
        if call.name == "if":
            self._branch(call, scope)
            return
        words = [one.text for one in self._expand(call.arguments, scope)]
        if call.name in ("function", "macro") and words:
            self._functions[words[0].lower()] = call
        elif call.name in ("return", "break", "continue"):
            raise _Leave(call.name)
        elif call.name == "foreach" and words:
            self._loop(call, words, scope)
        elif call.name in self._functions:
            self._invoke(self._functions[call.name], words, scope)
        else:
            if call.name not in ("message", "mark_as_advanced", "project"):
                self._mentioned.update(words)
            self._navigate([call.name, *words], scope)
            self._assign([call.name, *words], scope)
            self._describe([call.name, *words], scope)

    def _branch(self, call: Call, scope: _Scope) -> None:
        branches: list[tuple[list[Argument], list[Call]]] = [(call.arguments, [])]
        for inner in call.body:
            if inner.name in ("elseif", "else"):
                branches.append((inner.arguments if inner.name == "elseif" else [Argument("1")], []))
            else:
                branches[-1][1].append(inner)
        conditions = Conditions(lambda name: self._tested(name, scope), partial(self._fact, scope=scope))
        is_settled = True
        for condition, body in branches:
            holds = conditions.holds(self._expand(condition, scope))
            if holds is False:
                continue
            is_settled = is_settled and holds is True
            if is_settled:
                self._run(body, scope)
            else:
                try:
                    self._run(body, replace(scope, is_certain=False))
                except _Leave:
                    scope.is_certain = False
            if holds:
                return

    def _loop(self, call: Call, words: list[str], scope: _Scope) -> None:
        name, *values = words
        if values[:2] == ["IN", "LISTS"]:
            values = [one for listed in values[2:] for one in items(self._value(listed, scope))]
        elif values[:2] == ["IN", "ITEMS"]:
            values = values[2:]
        elif values[:1] in (["IN"], ["RANGE"]):
            values = [UNKNOWN]
        for value in values:
            scope.variables[name] = value
            try:
                self._run(call.body, scope)
            except _Leave as leave:
                if str(leave) == "return":
                    raise
                if str(leave) == "break":
                    return

    def _invoke(self, function: Call, words: list[str], scope: _Scope) -> None:
        names = [one.text for one in function.arguments[1:]]
        given = dict(zip(names, words, strict=False)) | {f"ARGV{index}": word for index, word in enumerate(words)}
        given |= {"ARGV": ";".join(words), "ARGN": ";".join(words[len(names) :]), "ARGC": str(len(words))}
        if function.name == "macro":
            scope.variables.update(given)
            self._run(function.body, scope)
            return
        with suppress(_Leave):
            self._run(function.body, _Scope(scope.variables | given, scope, scope.is_certain, scope.depth))

    def _navigate(self, words: list[str], scope: _Scope) -> None:
        here, binary = scope.variables["CMAKE_CURRENT_SOURCE_DIR"], scope.variables["CMAKE_CURRENT_BINARY_DIR"]
        match words:
            case ["add_subdirectory", folder, *others]:
                source = _join(here, folder)
                named = [one for one in others if one not in ("EXCLUDE_FROM_ALL", "SYSTEM")]
                self._enter(source, _join(binary, named[0] if named else posixpath.relpath(source, here)), scope)
            case ["include", "CTest"]:
                self._cache.setdefault("BUILD_TESTING", "ON")
            case ["include", name, *_]:
                modules = [_join(here, f"{one}/{name}.cmake") for one in items(self._value("CMAKE_MODULE_PATH", scope))]
                for path in (_join(here, name), *modules):
                    self._read(path, scope)

    def _assign(self, words: list[str], scope: _Scope) -> None:
        here, binary = scope.variables["CMAKE_CURRENT_SOURCE_DIR"], scope.variables["CMAKE_CURRENT_BINARY_DIR"]
        changes: dict[str, str] = {}
        match words:
            case ["project", name, *_]:
                changes = {"PROJECT_NAME": name, "CMAKE_PROJECT_NAME": scope.variables.get("CMAKE_PROJECT_NAME", name)}
                for prefix in ("PROJECT", name):
                    changes |= {f"{prefix}_SOURCE_DIR": here, f"{prefix}_BINARY_DIR": binary}
                is_top = str(int(here == scope.variables["CMAKE_SOURCE_DIR"]))
                changes |= {"PROJECT_IS_TOP_LEVEL": is_top, f"{name}_IS_TOP_LEVEL": is_top}
            case ["option" | "cmake_dependent_option", name, *others]:
                self._declare(name, others[1] if others[1:] else "OFF")
            case ["set", name, *values, "PARENT_SCOPE"] if scope.parent:
                _store(scope.parent.variables, name, ";".join(values), scope.is_certain)
            case ["set", name, *values] if "CACHE" in values:
                value = ";".join(values[: values.index("CACHE")])
                if "FORCE" in values or "INTERNAL" in values:
                    _store(self._cache, name, value, scope.is_certain)
                elif not self._declare(name, value) and scope.variables.get(name) == "":
                    changes = {name: value}
            case ["set" | "unset", name, *values]:
                changes = {name: ";".join(values)}
            case ["file", "GLOB" | "GLOB_RECURSE" as mode, name, *patterns]:
                changes = {name: ";".join(self._glob(patterns, here, mode == "GLOB_RECURSE"))}
            case ["cmake_parse_arguments", "PARSE_ARGV", start, prefix, flags, single, multiple] if start.isdecimal():
                changes = parsed_arguments(
                    prefix, flags, single, multiple, items(self._value("ARGV", scope))[int(start) :]
                )
            case ["cmake_parse_arguments", prefix, flags, single, multiple, *others]:
                changes = parsed_arguments(prefix, flags, single, multiple, items(";".join(others)))
            case _:
                changes = computed(words, lambda name: scope.variables.get(name, self._cache.get(name, "")))
        for name, value in changes.items():
            _store(scope.variables, name, value, scope.is_certain)

    def _declare(self, name: str, default: str) -> bool:
        """Puts an option in the cache. Returns whether it was there."""
        was_there = name in self._cache
        if not truth(self._cache.setdefault(name, default)):
            self.switches[name] = None
        return was_there

    def _describe(self, words: list[str], scope: _Scope) -> None:
        here = scope.variables["CMAKE_CURRENT_SOURCE_DIR"]
        match words:
            case ["add_executable" | "cuda_add_executable" | "add_library" as kind, name, *sources]:
                if "IMPORTED" not in sources and "ALIAS" not in sources:
                    self._add_target(name, kind != "add_library", scope)
                    self.targets[name].sources += [_join(here, one) for one in items(";".join(sources))]
            case ["target_sources", name, *sources] if name in self.targets:
                self.targets[name].sources += [_join(here, one) for one in items(";".join(sources))]
            case ["target_link_libraries", name, *libraries] if name in self.targets:
                self.targets[name].libraries += items(";".join(libraries))
            case ["set_target_properties" | "set_property", *others] if {"PROPERTIES", "PROPERTY"} & set(others):
                split = others.index("PROPERTIES" if "PROPERTIES" in others else "PROPERTY")
                pairs = others[split + 1 :]
                for target in filter(None, map(self.targets.get, others[:split])):
                    for key, value in zip(pairs[::2], pairs[1::2], strict=False):
                        _store(target.properties, key, value, scope.is_certain)

    def _add_target(self, name: str, is_executable: bool, scope: _Scope) -> None:
        variables = self._cache | scope.variables
        properties = {
            "RUNTIME_OUTPUT_DIRECTORY": variables["CMAKE_RUNTIME_OUTPUT_DIRECTORY"]
            or variables.get("EXECUTABLE_OUTPUT_PATH", ""),
            "RUNTIME_OUTPUT_DIRECTORY_RELEASE": variables.get("CMAKE_RUNTIME_OUTPUT_DIRECTORY_RELEASE", ""),
            "SUFFIX": variables.get("CMAKE_EXECUTABLE_SUFFIX", ""),
        }
        self.targets[name] = Target(
            name, is_executable, scope.is_certain, variables["CMAKE_CURRENT_BINARY_DIR"], properties
        )

    def _glob(self, words: list[str], here: str, is_recursive: bool) -> list[str]:
        base = words[words.index("RELATIVE") + 1] if "RELATIVE" in words[:-1] else ""
        found = []
        for pattern in words:
            folder, name = posixpath.split(_join(here, pattern))
            start = in_repository(folder)
            if UNKNOWN in pattern or "*" in folder:
                found.append(UNKNOWN)
            elif start is not None and pattern != base:
                folders = [one for one in self._tree.folders if one.is_relative_to(start)] if is_recursive else [start]
                files = [one / file for one in folders for file in self._tree.names_in(one) if fnmatchcase(file, name)]
                found += [f"{SOURCE}/{file}" for file in sorted(files)]
        return [
            posixpath.relpath(one, base) if base.startswith("/") and UNKNOWN not in one + base else one for one in found
        ]

    def _expand(self, arguments: list[Argument], scope: _Scope) -> list[Argument]:
        expanded: list[Argument] = []
        for argument in arguments:
            text = argument.text
            # Inner references come first. The count ends a variable that refers to itself.
            for _ in range(4 if "$" in text else 0):
                text = _REFERENCE.sub(lambda one: UNKNOWN if one[1] else self._value(one[2], scope), text)
                text = UNKNOWN if len(text) > _LONGEST_VALUE else text
            text = text.replace("\\\\", "\\")
            expanded += [Argument(text, True)] if argument.is_quoted else map(Argument, items(text))
        return expanded

    def _value(self, name: str, scope: _Scope) -> str:
        unset = "" if name in ("CMAKE_MODULE_PATH", "CMAKE_EXECUTABLE_SUFFIX") else UNKNOWN
        return scope.variables.get(name, self._cache.get(name, unset))

    def _tested(self, name: str, scope: _Scope) -> str | None:
        value = scope.variables.get(name, self._cache.get(name))
        if value is None and _PRESENT.fullmatch(name):
            return "1"
        if value is not None or not name.isidentifier():
            return value
        self.switches[name] = None
        may_be_set = _SET_ELSEWHERE.search(name) or name in self._mentioned or name.partition("_")[0] in self._mentioned
        return None if may_be_set else ""

    def _fact(self, test: str, operand: str, scope: _Scope) -> bool | None:
        if test == "DEFINED" and operand != UNKNOWN and not operand.startswith("CMAKE_"):
            return operand in scope.variables or operand in self._cache
        if test == "TARGET" and operand in self.targets:
            return self.targets[operand].is_certain or None
        if test in ("EXISTS", "IS_DIRECTORY") and (path := in_repository(operand)) is not None:
            return path in self._tree.folders or self._tree.has(path) or None
        return None


def in_repository(path: str) -> PurePosixPath | None:
    whole = PurePosixPath(posixpath.normpath(path))
    return whole.relative_to(SOURCE) if whole.is_relative_to(SOURCE) and UNKNOWN not in path else None


def _join(folder: str, path: str) -> str:
    return f"/{UNKNOWN}" if UNKNOWN in path else posixpath.normpath(posixpath.join(folder, path))


def _store(values: dict[str, str], name: str, value: str, is_certain: bool) -> None:
    """Where the command may not run, a list keeps the items that it has either way."""
    if is_certain or values.get(name) == value:
        values[name] = value
    else:
        kept = [one for one in items(values.get(name, "")) if one in items(value) and one != UNKNOWN]
        values[name] = ";".join([*kept, UNKNOWN])
