"""Decides what a revision must be given, beside what the environment has.

A package on which the revisions agree stays as the environment has it. For any other, each gets what it allows.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from kernelwatch.gate.packages.asks import Ask, can_all_be_met
from kernelwatch.gate.packages.declared import Declared
from kernelwatch.gate.packages.installed import Installed, Inventory

TOOLCHAIN = ("torch", "triton")
_INDEX_OPTIONS = ("--index-url", "--extra-index-url", "--find-links")


@dataclass(frozen=True)
class Want:
    """All that a revision asks of one package."""

    asks: Sequence[Ask]
    options: tuple[str, ...] = ()
    refused_build: str = ""
    """That of the installed torch, if only another revision's index has it."""

    @property
    def name(self) -> str:
        return self.asks[0].name

    @property
    def argument(self) -> str:
        """For pip."""
        extras = sorted({extra for ask in self.asks for extra in ask.requirement.extras})
        listed = f"[{','.join(extras)}]" if extras else ""
        for ask in self.asks:
            if ask.is_bare_address:
                return str(ask.requirement.url)
            if ask.path or ask.requirement.url:
                return ask.path + listed if ask.path else f"{self.name}{listed} @ {ask.requirement.url}"
        limits = sorted({str(one) for ask in self.asks for one in ask.requirement.specifier})
        return f"{self.name}{listed}{','.join(limits)}"

    def is_met_by(self, installed: Installed | None) -> bool:
        is_refused = installed and self.refused_build and installed.version.endswith(f"+{self.refused_build}")
        return not is_refused and all(ask.is_met_by(installed) for ask in self.asks)

    def has_extras(self, inventory: Inventory) -> bool:
        needs = (item for ask in self.asks for item in inventory.extra_needs(ask.requirement).items())
        return all(Ask(need, self.name).is_met_by(inventory.packages.get(name)) for name, need in needs)

    def __str__(self) -> str:
        return " and ".join(dict.fromkeys(map(str, self.asks)))


@dataclass
class Choice:
    wanted: list[Want] = field(default_factory=list)
    """To be installed."""
    kept: list[Want] = field(default_factory=list)
    """The environment has these as they are asked for, and so they must stay."""
    differing: list[str] = field(default_factory=list)
    """The names of the packages in use on which the revisions do not agree."""
    ignored: list[str] = field(default_factory=list)
    """Likewise, but only in optional lists from which the environment was not installed."""
    unused: list[str] = field(default_factory=list)
    """Likewise, for packages that nothing is seen to use."""
    one_sided: list[str] = field(default_factory=list)
    """Those of `differing` that some revision does not ask for, and yet finds installed."""
    overruled: list[Ask] = field(default_factory=list)
    """What binding files ask for, and a changed line contradicts."""


def differing_names(revisions: Sequence[Declared]) -> set[str]:
    meanings = [{(ask.name, ask.meaning) for ask in one.asks} for one in revisions]
    return {name for name, _ in set.union(*meanings) - set.intersection(*meanings)}


def applying_asks(asks: Sequence[Ask], inventory: Inventory) -> list[Ask]:
    """Those for this Python and platform, and for its build of torch where a lock holds several."""
    asks = [ask for ask in asks if inventory.applies(ask.requirement)]
    builds = {name: one.version.partition("+")[2] for name, one in inventory.packages.items()}
    fitting = {(ask.source, ask.name) for ask in asks if ask.is_constraint and ask.build == builds.get(ask.name)}
    return [ask for ask in asks if (ask.source, ask.name) not in fitting or ask.build == builds[ask.name]]


@dataclass
class Chooser:
    own: Declared
    rivals: Sequence[Declared]
    """Those that it is timed against."""
    present: Declared
    """The working tree's, for which the environment is taken to be made."""
    inventory: Inventory
    imported: Callable[[], Collection[str]]
    """The modules that the revisions import."""

    def choose(self) -> Choice:
        choice, installed = Choice(), self.inventory.packages
        counted = [Declared([ask for ask in one.asks if self._counts(ask)]) for one in self._all]
        differing = differing_names(counted)
        choice.ignored = sorted(name for name in differing_names(self._all) - differing if self._is_in_use(name))
        choice.differing = sorted(name for name in differing if self._is_in_use(name) or self._is_added(name))
        guessed = {ask.name for one in counted for ask in one.asks if ask.is_bare_address}
        choice.unused = sorted((differing - set(choice.differing)) & (installed.keys() | guessed))
        choice.one_sided = [name for name in choice.differing if name in installed and self._is_added(name)]
        shared = set.intersection(*({ask.meaning for ask in one.asks} for one in counted))
        for name in sorted({ask.name for ask in counted[0].asks} | set(choice.differing)):
            # The lines that the change touches come first, as the others may just not have been brought up to date.
            asks = sorted(
                counted[0].of(name),
                key=lambda ask: (ask.meaning in shared, not ask.is_binding, not self._is_installed_from(ask)),
            )
            if name not in installed and all(ask.is_constraint or not ask.is_binding for ask in asks):
                continue
            if not (chosen := _compatible(asks or self._implied(name, choice.differing))):
                continue
            want = Want(chosen, self._options(asks), self._refused_build(name, asks))
            is_met = want.is_met_by(installed.get(name))
            if name in choice.differing:
                choice.overruled += [ask for ask in asks if ask.is_binding and ask not in chosen]
            if name in choice.differing and not (is_met and want.has_extras(self.inventory)):
                choice.wanted.append(want)
            elif name in choice.differing and self._may_be_newer(want):
                choice.wanted.append(replace(want, options=(*want.options, "--upgrade")))
            elif is_met:
                choice.kept.append(want)
        return choice

    @cached_property
    def _all(self) -> list[Declared]:
        revisions = (self.own, *self.rivals, self.present)
        return [Declared(applying_asks(one.asks, self.inventory)) for one in revisions]

    @cached_property
    def _in_force(self) -> set[tuple[str, str]]:
        """Each file and package of which the environment has what some revision of that file asks for."""
        asks = (ask for one in self._all for ask in one.asks)
        return {(ask.source, ask.name) for ask in asks if ask.is_met_by(self.inventory.packages.get(ask.name))}

    def _counts(self, ask: Ask) -> bool:
        return self._is_installed_from(ask) or (self._is_in_use(ask.name) and self._is_upgrade(ask))

    def _is_installed_from(self, ask: Ask) -> bool:
        return ask.is_binding or (ask.source, ask.name) in self._in_force

    def _is_upgrade(self, ask: Ask) -> bool:
        """Whether its file changes the pin. The environment may have neither version, as it lags behind the file."""
        by_revision = [one.of(ask.name) for one in self._all]
        pins = {frozenset(one.meaning for one in asks if one.source == ask.source) for asks in by_revision}
        if not ask.family:
            return len(pins) > 1
        # A list that is new, or whose sibling pins what is installed, is an option that this environment did not take.
        siblings = (one for asks in by_revision for one in asks if one.family == ask.family and one.upper_limits)
        installed = self.inventory.packages[ask.name]
        return len(pins - {frozenset()}) > 1 and not any(one.is_met_by(installed) for one in siblings)

    @cached_property
    def _required(self) -> list[set[str]]:
        return [{ask.name for ask in one.asks if ask.is_binding and not ask.is_constraint} for one in self._all]

    @cached_property
    def _in_use(self) -> set[str]:
        modules, packages = set(self.imported()), self.inventory.packages
        imported = (name for name, one in packages.items() if modules.intersection(one.modules))
        return self.inventory.with_needs([*TOOLCHAIN, *set.union(*self._required), *imported])

    def _is_in_use(self, name: str) -> bool:
        """A linter's version, say, is no reason to install anything."""
        return name in self.inventory.packages and name in self._in_use

    def _is_added(self, name: str) -> bool:
        """Or removed. One that all require and that is not installed, the environment does without."""
        return name in set.union(*self._required) - set.intersection(*self._required)

    def _implied(self, name: str, differing: Collection[str]) -> list[Ask]:
        """For a package that only other revisions name: what the installed ones need of it, as torch does of Triton."""
        needs = ((other, self.inventory.needs(other).get(name)) for other in sorted(self._in_use - set(differing)))
        return [Ask(requirement, other) for other, requirement in needs if requirement]

    def _options(self, asks: Sequence[Ask]) -> tuple[str, ...]:
        """A file such as `pyproject.toml` names no index, so it takes the setup action's."""
        if own := next(filter(None, (ask.options for ask in asks)), None):
            return own
        general = (ask.options for ask in self.own.asks if ask.is_binding and not ask.build)
        words = next((options for options in general if set(options) & set(_INDEX_OPTIONS)), ())
        return tuple(word for at, option in enumerate(words) if option in _INDEX_OPTIONS for word in words[at : at + 2])

    def _refused_build(self, name: str, asks: Sequence[Ask]) -> str:
        if any(ask.build or "+" in str(ask.requirement.specifier) for ask in asks):
            return ""
        files = {ask.source for ask in asks}
        builds = (ask.build for one in self._all[1:] for ask in one.of(name) if ask.source in files)
        return next(filter(None, builds), "")

    def _may_be_newer(self, want: Want) -> bool:
        """Whether the installed version may be there only because of a limit that a rival has, and it has not."""
        if any(ask.is_exact for ask in want.asks):
            return False
        files, installed = {ask.source for ask in want.asks}, self.inventory.packages[want.name]
        limits = {limit for ask in want.asks for limit in ask.upper_limits}
        theirs = [ask for one in self.rivals for ask in one.of(want.name) if ask.source in files]
        return any(ask.is_met_by(installed) and ask.upper_limits - limits for ask in theirs)


def _compatible(asks: Sequence[Ask]) -> list[Ask]:
    """Each that does not contradict an earlier one."""
    chosen: list[Ask] = []
    for ask in asks:
        if not chosen or can_all_be_met([*chosen, ask]):
            chosen.append(ask)
    return chosen
