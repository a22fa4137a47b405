"""One look at a whole repository."""

import sys
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.adoption.survey.asv_suite import Suite, find_suite
from kernelwatch.adoption.survey.findings import Findings, LeftOut
from kernelwatch.adoption.survey.imports import Imports
from kernelwatch.adoption.survey.modules import Modules
from kernelwatch.adoption.survey.native import find_executables
from kernelwatch.adoption.survey.pytest_tests import find_tests
from kernelwatch.adoption.survey.scripts import find_scripts
from kernelwatch.adoption.survey.tree import TOP, Tree

_IN_EVERY_BUILD = {"setuptools", "distutils", "wheel"}


@dataclass(frozen=True)
class Survey:
    suite: Suite
    kinds: list[Findings]
    setup_imports: set[str]
    """What `setup.py` imports that an isolated build would lack."""

    @property
    def left_out(self) -> list[LeftOut]:
        return [*self.suite.left_out, *(one for kind in self.kinds for one in kind.left_out)]

    @property
    def has_benchmarks(self) -> bool:
        """Including those that cannot be set up."""
        has_commands = any(kind.commands for kind in self.kinds)
        return bool(has_commands or self.suite.folder or any(one.is_benchmark for one in self.left_out))


def survey(root: Path) -> Survey:
    tree = Tree(root)
    modules = Modules(tree)
    kinds = [find_scripts(modules), find_tests(modules), find_executables(tree)]
    return Survey(find_suite(modules), kinds, _setup_imports(modules))


def _setup_imports(modules: Modules) -> set[str]:
    script = None if modules.tree.has(TOP / "pyproject.toml") else modules.parse(TOP / "setup.py")
    if not script:
        return set()
    # One inside a `try` counts too: the build would go on, and quietly leave something out.
    wanted = [one for imports in script.aliases.values() for one in imports if not one.level]
    names = {one.parts[0] for one in wanted if modules.home(one, script) is None}
    names |= Imports(modules).needs(script, through_library=True).outside
    return names - _IN_EVERY_BUILD - sys.stdlib_module_names
