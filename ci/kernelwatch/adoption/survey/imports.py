"""What a benchmark imports from outside the repository, and whether it can be had."""

import re
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath

from kernelwatch.adoption.survey.modules import Import, Module, Modules, is_installed
from kernelwatch.adoption.survey.tree import TOP
from kernelwatch.gate.extensions.detect import find_extensions

DISTRIBUTIONS = {
    "torch": "torch",
    "triton": "triton",
    "pytest": "pytest",
    "pytest_benchmark": "pytest-benchmark",
    "pytest_cov": "pytest-cov",
    "xdist": "pytest-xdist",
    "cuda.bench": "cuda-bench",
}
"""The packages that the timers come in, by module. The workflows install them even if this Python lacks them."""
_DECLARATIONS = re.compile(r"pyproject\.toml|setup\.(py|cfg)|.*requirements.*\.txt|environment.*\.ya?ml")


@dataclass
class Needs:
    outside: set[str] = field(default_factory=set)
    gone: set[str] = field(default_factory=set)
    """Modules of the repository's own packages that are not there."""
    homes: set[PurePosixPath] = field(default_factory=set)
    """The folders that must be on the import path."""


class Imports:
    def __init__(self, modules: Modules) -> None:
        self._modules, self._tree = modules, modules.tree
        self._followed: set[Module] = set()

    def needs(self, script: Module, through_library: bool = False) -> Needs:
        """Of the script and its helpers."""
        return self._follow(script, through_library, {script})

    def of_library(self, script: Module) -> set[str]:
        """The installed modules that it reaches through the project's code, less those of earlier scripts.

        A project may declare them anywhere, or nowhere. One that is not installed may be made by a build.
        """
        reached = self._follow(script, True, self._followed).outside
        return set(filter(is_installed, reached - {"kernelwatch", "asv_runner", "cuda"}))

    def _follow(self, script: Module, through_library: bool, seen: set[Module]) -> Needs:
        found, pending = Needs(), [script]
        while pending:
            module = pending.pop()
            for wanted in module.required:
                self._note(wanted, module, script, found)
            for wanted in (*module.required, *(_members(module) if through_library else ())):
                helper, _ = self._modules.locate(wanted, module, script) or (module, ())
                if helper not in seen and (through_library or not self._modules.is_library(helper.path)):
                    seen.add(helper)
                    pending.append(helper)
        return found

    def obstacle(self, needs: Needs) -> str:
        """Why the imports would fail even with the project's dependencies installed, or nothing."""
        if needs.gone:
            return f"it imports {min(needs.gone)}, which the repository does not have"
        unknown = [name for name in needs.outside if not self._is_expected(name) and not is_installed(name)]
        return f"it imports {min(unknown)}, which is neither installed nor a declared dependency" if unknown else ""

    def _note(self, wanted: Import, module: Module, script: Module, found: Needs) -> None:
        home = self._modules.home(wanted, module, script)
        name = ".".join(wanted.parts)
        if home is None:
            if not wanted.level and wanted.parts[0] not in sys.stdlib_module_names:
                found.outside.add(wanted.parts[0])
            return
        if not wanted.level and not script.edits_path and not module.edits_path:
            found.homes.add(home)
        if not self._modules.exists(home, wanted) and not self._may_be_made(wanted, module):
            found.gone.add(name)

    def _may_be_made(self, wanted: Import, importer: Module) -> bool:
        """A build adds modules, and so can the code of the package above."""
        above, rest = self._modules.locate(wanted, importer) or (importer, ())
        if "sys.modules" in above.text or "__path__" in above.text:
            return True
        return self._has_extension and len(rest) == 1

    def _is_expected(self, name: str) -> bool:
        return name in DISTRIBUTIONS or name == "cuda" or name.lower() in self._declared

    @cached_property
    def _has_extension(self) -> bool:
        return bool(find_extensions(self._tree.root, [str(self._tree.source)]))

    @cached_property
    def _declared(self) -> set[str]:
        """Every word of the files that declare dependencies. They also name the extensions that a build makes."""
        names = filter(_DECLARATIONS.fullmatch, self._tree.names_in(TOP))
        text = "\n".join(self._tree.text(TOP / name) for name in names)
        return set(re.findall(r"\w+", re.sub(r"#.*", "", text).lower().replace("-", "_")))


def _members(module: Module) -> list[Import]:
    """The names that it takes from what it requires. In `from . import core`, that is a module too."""
    named = (one for imports in module.aliases.values() for one in imports)
    return [one for one in named if Import(one.parts[:-1], one.level) in module.required]
