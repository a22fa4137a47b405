"""Follows the names that a script uses, through the repository's helpers, to the timers that kernelwatch knows."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from kernelwatch.adoption.survey.arguments import obstacle, switch_in, switches_of
from kernelwatch.adoption.survey.modules import Function, Import, Module, Modules, dotted, parameters

TUNING = re.compile(r"[Aa]uto_?[Tt]un|(?<![a-z])(?<!fine[_-])tun(e|ing)(?!d)|(?<![Ff]ine)Tun(e|ing)(?!d)")
_TIMERS = {
    "triton.testing.do_bench": "do_bench",
    "triton.testing.do_bench_cudagraph": "do_bench_cudagraph",
    "triton.testing.perf_report": "perf_report",
    "torch.utils.benchmark.Timer": "torch.utils.benchmark",
    "torch.utils.benchmark.utils.timer.Timer": "torch.utils.benchmark",
    "cuda.bench.run_all_benchmarks": "NVBench",
}
_HELPER = re.compile(r"bench|perf|tim(e|ing)|profil|measur|test|latency", re.IGNORECASE)

Name = tuple[str, ...]
Target = str | tuple[Module, ast.AST]
"""A timer, or a definition."""


@dataclass
class Reach:
    timers: set[str] = field(default_factory=set)
    obstacles: set[str] = field(default_factory=set)
    """Why it would fail if it were started with no arguments."""
    switches: set[str] = field(default_factory=set)
    """The options without which a timer is not reached."""


@dataclass
class _Step:
    """What one statement or definition does itself. Each entry is paired with the option that it needs, or with ""."""

    timers: list[tuple[str, str]] = field(default_factory=list)
    onward: list[tuple[Module, ast.AST, str]] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)


class Tracer:
    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._steps: dict[ast.AST, _Step] = {}
        self._targets: dict[tuple[Module, Name], list[Target]] = {}
        self._switches: dict[Module, dict[str, str]] = {}

    def reach(self, script: Module, statements: Sequence[ast.AST]) -> Reach:
        found = Reach()
        pending = [(script, node, "") for node in statements]
        seen = set(pending)
        while pending:
            module, node, switch = pending.pop()
            step = self._step(module, node)
            if not switch:
                found.obstacles.update(step.obstacles)
            for timer, inner in step.timers:
                if switch or inner:
                    found.switches.add(switch or inner)
                else:
                    found.timers.add(timer)
            onward = {(other, target, switch or inner) for other, target, inner in step.onward} - seen
            seen |= onward
            pending += onward
        return found

    def _step(self, module: Module, root: ast.AST) -> _Step:
        if root in self._steps:
            return self._steps[root]
        if module not in self._switches:
            self._switches[module] = switches_of(module)
        step = self._steps[root] = _Step()
        shadowed = parameters(root) if isinstance(root, Function) else []
        names = set()
        for node, switch in _walk(root, self._switches[module]):
            if not switch and (reason := obstacle(node, module)):
                step.obstacles.append(reason)
            if (name := dotted(node)) and name[0] not in shadowed:
                names.add((name, switch))
        for name, switch in names:
            if (module, name) not in self._targets:
                self._targets[module, name] = list(self._resolve(module, name, set()))
            for target in self._targets[module, name]:
                if isinstance(target, str):
                    step.timers.append((target, switch))
                else:
                    step.onward.append((*target, switch))
        return step

    def _resolve(self, module: Module, name: Name, seen: set[tuple[Module, str]]) -> Iterator[Target]:
        """The timers and the definitions that a name may stand for."""
        if not name or (module, name[0]) in seen or TUNING.search(name[0]):
            return
        seen = seen | {(module, name[0])}
        definitions = module.definitions.get(name[0], [])
        # A library that times something does so to choose a kernel, unless it offers timing as such.
        if not self._modules.is_library(module.path) or _HELPER.search(f"{module.path.stem} {name[0]}"):
            yield from ((module, node) for node in definitions)
        imports = [Import(one.parts + name[1:], one.level) for one in module.aliases.get(name[0], [])]
        if not imports and not definitions:
            imports = [Import(one.parts + name, one.level) for one in module.aliases.get("*", [])]
        for wanted in imports:
            if not wanted.level and (timer := _TIMERS.get(".".join(wanted.parts))):
                yield timer
            elif not any(map(TUNING.search, wanted.parts)) and (found := self._modules.locate(wanted, module)):
                yield from self._resolve(*found, seen)


def _walk(root: ast.AST, switches: dict[str, str]) -> Iterator[tuple[ast.AST, str]]:
    """The nodes that may run, each with the option that it needs. A dotted name is given whole."""
    pending = [(root, "")]
    while pending:
        node, switch = pending.pop()
        if isinstance(node, ast.Call) and TUNING.search(".".join(dotted(node.func)[-1:])):
            continue
        if isinstance(node, Function) and TUNING.search(node.name):
            continue
        yield node, switch
        if isinstance(node, ast.If):
            is_off = isinstance(node.test, ast.Constant) and not node.test.value
            pending += [(one, switch or switch_in(node.test, switches)) for one in node.body if not is_off]
            pending += [(one, switch) for one in (node.test, *node.orelse)]
        elif not dotted(node):
            pending += [(child, switch) for child in ast.iter_child_nodes(node)]
