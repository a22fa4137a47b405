"""Gives a runner what the project's files ask for today, as the setup action's own pins grow old."""

import os
import subprocess
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby

from packaging.utils import canonicalize_name

from kernelwatch.adoption.addresses import for_runners, is_remote, shell_line
from kernelwatch.adoption.indexes import options_for_runners
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.git import Revision
from kernelwatch.gate.packages.asks import Ask
from kernelwatch.gate.packages.choice import Want, applying_asks
from kernelwatch.gate.packages.declared import STEPS, read_declared
from kernelwatch.gate.packages.installed import Inventory, take_inventory
from kernelwatch.project import Project

_PYTHON = "python"
"""The action has put the benchmarks' own first on the path."""
_WORKING_TREE = Revision("working tree", None)


def lists_in_force(project: Project) -> list[str]:
    """The locks and optional lists that this Python was installed from: they pin something, and it meets them."""
    inventory = cache(lambda: take_inventory(sys.executable, os.environ))
    optional = [ask for ask in _declared(project, inventory) if not ask.is_binding]
    if not any(ask.is_exact for ask in optional):
        return []
    installed = inventory().packages
    asks = [ask for ask in applying_asks(optional, inventory()) if ask.name in installed]
    unmet = {ask.source for ask in asks if not ask.is_met_by(installed[ask.name])}
    return sorted({ask.source for ask in asks if ask.is_exact} - unmet)


def install_declared(
    project: Project,
    also: Collection[str],
    left_out: Collection[str],
    options: Sequence[str],
    say: Callable[[str], None],
) -> None:
    """`also` are further lists, which only move packages that are installed."""
    inventory, skipped = take_inventory(_PYTHON, os.environ), set(map(canonicalize_name, left_out))
    declared = applying_asks(_declared(project, lambda: inventory), inventory)
    for name in sorted(set(also) - {ask.source for ask in declared}):
        say(f"{name} lists no package any more; correct `--also` in the setup action")
    asks = [ask for ask in declared if ask.is_binding]
    asks += [replace(ask, is_constraint=True) for ask in declared if ask.source in also and not ask.is_binding]
    wanted = _unmet([ask for ask in asks if ask.name not in skipped], inventory, tuple(options))
    if not wanted:
        say("the installed packages are those that the project asks for")
    # torch goes first, or another package might bring a build of its own choice.
    for _, group in groupby(sorted(wanted, key=lambda want: want.name != "torch"), key=lambda want: want.options):
        together = list(group)
        if len(together) > 1 and _install(together):
            continue
        # The project may override a pin on purpose, or list a package that no benchmark needs and no runner can build.
        for want in (want for want in together if not _install([want])):
            if want.name in inventory.packages:
                has = f"{want.name} {inventory.packages[want.name].label}"
                raise KernelwatchError(f"pip cannot install {want}; to stay with {has}, add `--except {want.name}`")
            say(f"pip cannot install {want}, so a benchmark that needs it will fail")


def _declared(project: Project, inventory: Callable[[], Inventory]) -> list[Ask]:
    """What the project's own files ask for, and a runner can reach."""
    asks = read_declared(project, _WORKING_TREE, lambda _: ("", ""), inventory).asks
    remote = (ask for ask in asks if not ask.path and (not ask.requirement.url or is_remote(ask.requirement.url)))
    return [ask for ask in remote if not STEPS.fullmatch(ask.source)]


def _unmet(asks: Sequence[Ask], inventory: Inventory, options: tuple[str, ...]) -> list[Want]:
    wanted = []
    for name in dict.fromkeys(ask.name for ask in asks):
        own = [ask for ask in asks if ask.name == name]
        # A file's own index comes last and so wins: on another, the name may be somebody else's.
        given = [options_for_runners(ask.options, "+" in str(ask.requirement.specifier)) for ask in own]
        want = Want([replace(ask, options=()) for ask in own], (*options, *next(filter(None, given), [])))
        is_needed = name in inventory.packages or not all(ask.is_constraint for ask in own)
        if is_needed and not (want.is_met_by(inventory.packages.get(name)) and want.has_extras(inventory)):
            wanted.append(want)
    return wanted


def _install(wanted: Sequence[Want]) -> bool:
    words = [_PYTHON, "-m", "pip", "install", *wanted[0].options, "--", *map(_argument, wanted)]
    # The shell puts the logins into the addresses.
    return subprocess.call(["bash", "-c", shell_line(words)]) == 0


def _argument(want: Want) -> str:
    address = next((ask.requirement.url for ask in want.asks if ask.requirement.url), None)
    return want.argument.replace(address, for_runners(address)) if address else want.argument
