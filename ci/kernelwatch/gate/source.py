"""What a suite's source tells without being run: which modules `--bench` needs, and which benchmarks an edit reaches.

Both answers err on the safe side, which is to import a module, or to run a benchmark from base's suite too.
"""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

_BENCHMARK = re.compile(r"(time|timeraw|mem|peakmem|track)_|(Time|Timeraw|Mem|PeakMem|Track)[A-Z_]")
# What asv, or the gate, looks up in a benchmark's module.
_ATTRIBUTE = re.compile(
    r"(?i:set_?up|tear_?down).*|params|param_names|timeout|unit|timer|number|repeat|rounds|sample_time|warmup_time"
    r"|min_run_count|env|skip_.*|higher_is_better|__getattr__"
)
# With these a module can make benchmarks whose names are not in its source.
_DYNAMIC = frozenset(("setattr", "globals", "locals", "vars", "exec", "eval", "benchmark_name", "__name__=", "type()"))
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class _Statement(NamedTuple):
    binds: frozenset[str]
    """Empty for one that is run for its effect."""
    uses: frozenset[str]
    text: str


class _Module:
    def __init__(self, path: Path) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                self.tree, self.is_readable = ast.parse(path.read_bytes()), True
        except (SyntaxError, ValueError, OSError, RecursionError):  # It may be for a newer Python.
            self.tree, self.is_readable = ast.Module([], []), False

    @cached_property
    def words(self) -> frozenset[str]:
        return _words(self.tree)

    @cached_property
    def statements(self) -> list[_Statement]:
        defined = {node.name for node in self.tree.body if isinstance(node, _DEFINITIONS)}
        return [statement for node in self.tree.body for statement in _statements(node, defined)]

    @cached_property
    def imported(self) -> set[str]:
        """Each part of each name in its imports."""
        imports = (node for node in ast.walk(self.tree) if isinstance(node, ast.Import | ast.ImportFrom))
        names = {word for node in imports for word in _words(node)}
        return names | (self.words if self.words & {"import_module", "__import__"} else set())


class SuiteSource:
    def __init__(self, folder: Path) -> None:
        paths = {_module_name(path.relative_to(folder)): path for path in sorted(folder.rglob("*.py"))}
        self._modules = {name: _Module(path) for name, path in paths.items()}

    def matching(self, pattern: re.Pattern[str]) -> set[str]:
        """The modules in whose source the pattern finds a benchmark's name or a parameter's value."""
        starts = _starts(pattern)
        return {name for name in self._modules if _finds(starts, [*self._names(name), *self._values(name)])}

    def needless(self, patterns: Sequence[re.Pattern[str]]) -> list[str]:
        """The modules that hold nothing for these patterns."""
        names = [name for module in self._modules for name in self._names(module)]
        # A pattern that matches no name is about parameters, which any module may compute.
        if not patterns or not all(_finds(_starts(pattern), names) for pattern in patterns):
            return []
        needed = {module for pattern in patterns for module in self.matching(pattern)}
        needed |= {module for module in self._modules if self._is_dynamic(module)}
        return [module for module in self._modules if module and not any(lies_in(one, module) for one in needed)]

    def behind(self, name: str, module: str) -> list[str] | None:
        """The statements on which a benchmark may depend. None if there is no telling."""
        visible = self._visible(module)
        if module not in visible or not all(one.is_readable for one in visible.values()):
            return None
        candidates = [statement for one in visible.values() for statement in one.statements]
        # Any module that is imported may have an effect on all the others.
        effects = [line for key, one in self._modules.items() if key not in visible for line in one.statements]
        wanted = set(name.partition("(")[0].split(".")[-2:])
        if name.partition("(")[0] in self._names(module) and not self._is_dynamic(module):
            wanted |= {word for statement in candidates for word in statement.binds if _ATTRIBUTE.fullmatch(word)}
            candidates = _closure(candidates, wanted)
        return [statement.text for statement in (*candidates, *(line for line in effects if not line.binds))]

    def _visible(self, module: str) -> dict[str, _Module]:
        """It, its packages, and whatever those may import from the suite."""
        found = {name for name in self._modules if not name or lies_in(module, name)}
        while True:
            words = set().union(*(self._modules[name].imported for name in found))
            more = {name for name in self._modules if name.rpartition(".")[2] in words} - found
            if not more:
                return {name: self._modules[name] for name in sorted(found)}
            found |= more

    def _names(self, module: str) -> Iterator[str]:
        """Those that its benchmarks may have. A class may inherit any method that is in sight."""
        visible = [node for one in self._visible(module).values() for node in ast.walk(one.tree)]
        methods = {node.name for node in visible if isinstance(node, _DEFINITIONS) and _BENCHMARK.match(node.name)}
        prefix = f"{module}." if module else ""
        yield module
        for node in ast.walk(self._modules[module].tree):
            if isinstance(node, ast.ClassDef):
                own = {word for word in _words(node) if _BENCHMARK.match(word)}
                yield from (f"{prefix}{node.name}.{method}" for method in (own | methods if node.bases else own))
        yield from (prefix + word for word in self._modules[module].words if _BENCHMARK.match(word))

    def _values(self, module: str) -> Iterator[str]:
        for one in self._visible(module).values():
            nodes = list(ast.walk(one.tree))
            remarks = {node.value for node in nodes if isinstance(node, ast.Expr)}
            for node in nodes:
                if isinstance(node, ast.Constant) and node not in remarks:
                    yield repr(node.value)
                elif isinstance(node, ast.Assign) and "params" in _words(node.targets[0]):
                    yield ast.unparse(node.value)

    def _is_dynamic(self, module: str) -> bool:
        return not self._modules[module].is_readable or bool(self._modules[module].words & _DYNAMIC)


def lies_in(name: str, module: str) -> bool:
    return name == module or name.startswith(f"{module}.")


def _module_name(path: Path) -> str:
    return ".".join(path.parts[:-1] if path.name == "__init__.py" else path.with_suffix("").parts)


def _starts(pattern: re.Pattern[str]) -> list[re.Pattern[str]]:
    """What a name must match before its parameters, for the whole to match."""
    gap = r"\\\(|\.[*+]"
    if not re.search(gap, pattern.pattern):
        return [pattern]
    try:
        texts = (re.split(gap, re.sub(r"^\^?\.[*+]\??", "", part))[0] for part in pattern.pattern.split("|"))
        return [re.compile(text, pattern.flags) for text in texts]
    except re.error:
        return [re.compile("")]


def _finds(patterns: Sequence[re.Pattern[str]], texts: Iterable[str]) -> bool:
    return any(pattern.search(text) for text in texts for pattern in patterns)


def _closure(statements: Sequence[_Statement], wanted: set[str]) -> list[_Statement]:
    while True:
        kept = [one for one in statements if not one.binds or one.binds & wanted]
        used = {word for one in kept for word in one.uses}
        if used <= wanted:
            return kept
        wanted = wanted | used


def _statements(node: ast.stmt, defined: set[str]) -> Iterator[_Statement]:
    """A class's benchmarks, and the names of an import, are statements of their own."""
    if isinstance(node, ast.ClassDef):
        methods = [one for one in node.body if isinstance(one, _DEFINITIONS) and _BENCHMARK.match(one.name)]
        yield from (_Statement(frozenset([one.name]), _words(one), node.name + ast.dump(one)) for one in methods)
        rest = [*node.decorator_list, *node.bases, *node.keywords, *(one for one in node.body if one not in methods)]
        yield _Statement(frozenset([node.name]), _words(*rest), repr([node.name, *map(ast.dump, rest)]))
    elif isinstance(node, ast.Import | ast.ImportFrom):
        for alias in node.names:
            names = [] if alias.name == "*" else [alias.asname or alias.name.partition(".")[0]]
            source = getattr(node, "level", 0), getattr(node, "module", "")
            yield _Statement(frozenset(names), _words(alias), repr((source, ast.dump(alias))))
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        yield _Statement(_bound(node, defined), _words(node), ast.dump(node))


def _bound(node: ast.stmt, defined: set[str]) -> frozenset[str]:
    if isinstance(node, _DEFINITIONS):
        return frozenset([node.name])
    names = set()
    for target in node.targets if isinstance(node, ast.Assign) else ():
        # As in `track_size.unit = "bytes"`.
        owner = target.value if isinstance(target, ast.Attribute) else target
        if not isinstance(owner, ast.Name) or (owner is not target and owner.id not in defined):
            return frozenset()
        names.add(owner.id)
    return frozenset(names)


def _words(*trees: ast.AST) -> frozenset[str]:
    """Every name that is in them, also as a string."""
    found: set[str] = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        for field in ("id", "attr", "name", "asname", "module", "value"):
            if isinstance(text := getattr(node, field, None), str):
                found.update(text.split("."))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            found.add(f"{node.attr}=")
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "type" and len(node.args) > 1:
            found.add("type()")
    return frozenset(found)
