"""What the setup action installs, as steps that a runner can run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from kernelwatch.adoption.addresses import for_runners, is_remote, logins_in, shell_line
from kernelwatch.adoption.indexes import configured_indexes
from kernelwatch.adoption.origins import Origin, find_origin, from_address, installed_address, installed_version
from kernelwatch.adoption.pythons import Pythons
from kernelwatch.gate.packages.runner_steps import read_steps

Words = list[str]
_SETUP_PYTHON = "actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0"


@dataclass(frozen=True)
class Runner:
    """What the action does beside its two main steps, which install kernelwatch and the benchmarks' packages."""

    pythons: Pythons = field(default_factory=Pythons)
    before: Sequence[Words] = ()
    """The arguments of each `pip install` that comes before that of the benchmarks' packages."""
    after: Sequence[Words] = ()
    declared: Words | None = None
    """The arguments of `kernelwatch ci install`, if nothing else installs the project's dependencies."""


@dataclass(frozen=True)
class Steps:
    suite: Words
    runner: Runner
    advice: list[str]


def own_requirement(root: Path) -> Words:
    """The arguments of `pip install` that give the running kernelwatch."""
    distribution = metadata.distribution("kernelwatch")
    address = installed_address(distribution)
    if not address:
        # On a public index the name may be somebody else's.
        return ["--no-index", f"kernelwatch=={distribution.version}"]
    return [from_address("kernelwatch", address, root).requirement or f"kernelwatch @ {address}"]


def given_requirement(text: str) -> Words:
    """As the user wrote it, but for ssh and credentials."""
    name, separator, address = text.partition(" @ ") if " @ " in text else ("", "", text)
    with suppress(InvalidRequirement):
        if url := Requirement(text).url:
            name, separator, address = text.partition("@")[0].strip(), " @ ", url
    if "://" in address and (is_remote(address) or "@" in address.split("/")[2]):
        return [name + separator + for_runners(address.strip())]
    return [text]


def plan_steps(
    root: Path, known: Iterable[str], guessed: Iterable[str], pythons: Pythons, lists: Sequence[str] | None
) -> Steps:
    """`known` requirements are declared or well known. `guessed` names are those of what the benchmarks import.

    `lists` are the optional ones that the runners follow. It is None if asv installs the project's dependencies.
    """
    origins: dict[str, Origin] = {}
    wanted = [(one, True) for one in _parsed(known)] + [(one, False) for one in _parsed(guessed)]
    for requirement, is_known in wanted:
        name: str = canonicalize_name(requirement.name)
        # A bare name gives way to what the project declares.
        is_bare = str(requirement) == requirement.name
        is_declared = any(canonicalize_name(one.name) == name and str(one) != one.name for one, _ in wanted)
        if name not in origins and name != "kernelwatch" and not (is_bare and is_declared):
            origins[name] = find_origin(requirement, root, is_known)
    if _comes_with_torch(origins):
        del origins["triton"]

    advice = [origin.advice for origin in origins.values() if origin.advice]
    usable = {name: origin for name, origin in origins.items() if origin.requirement}
    overrides = _overrides(usable)
    advice += [
        f"{reason}, so the runners install {usable[name].requirement} last, over it"
        for name, reason in overrides.items()
        if reason
    ]
    by_index: dict[str, Words] = {}
    for name, origin in usable.items():
        if name not in overrides:
            by_index.setdefault(origin.index, []).append(origin.requirement)
    suite, last = by_index.pop("", []), [usable[name] for name in overrides]
    options: Words = []
    if suite or last or lists is not None:
        indexes = configured_indexes(root)
        options, advice = indexes.options, advice + indexes.advice
    before = [[*pins, "--index-url", index] for index, pins in by_index.items()]
    after = [["--no-deps", one.requirement, *(["--index-url", one.index] if one.index else options)] for one in last]
    # On an index, the name of a package that was left out may be somebody else's.
    left_out = [word for name in origins if name not in usable for word in ("--except", name)]
    also = [word for name in lists or () if "${{" not in name and name.isprintable() for word in ("--also", name)]
    runner = Runner(pythons, before, after, None if lists is None else [*also, *left_out, *options])
    return Steps(suite and [*suite, *options], runner, advice)


def action_values(tool: Words, suite: Words, runner: Runner) -> dict[str, object]:
    """For the action's template."""
    follow = [] if runner.declared is None else [["kernelwatch", "ci", "install", *runner.declared]]
    steps = [["pip", "install", *words] for words in (*runner.before, suite) if words] + follow
    if runner.after:
        # An install may undo these overrides, so they come after it. A newer pin of the project's still wins.
        steps += [*(["pip", "install", *words] for words in runner.after), *follow]
    return {
        "tool": shell_line(tool),
        "suite": list(map(shell_line, steps)),
        "follows_project": bool(follow),
        "pythons": runner.pythons,
        "setup_python": _SETUP_PYTHON,
    }


def missing_pythons(action: str, pythons: Pythons) -> list[str]:
    """Those that asv asks for, and that an action which is there already does not set up."""
    given = " ".join(line for line in read_steps(action).others if line.startswith("python-version")).split()
    return [name for name in pythons.for_asv if name not in given]


def login_advice(action: str) -> Iterator[str]:
    for name, (host, content) in logins_in(action).items():
        yield f"if the runners must log in to {host}, put {content} in a repository secret named {name}"


def _parsed(requirements: Iterable[str]) -> Iterator[Requirement]:
    for text in requirements:
        with suppress(InvalidRequirement):
            yield Requirement(text)


def _needs(name: str) -> dict[str, Requirement]:
    """What an installed package requires on this machine."""
    listed = _parsed(metadata.requires(name) or []) if installed_version(name) else ()
    applying = (one for one in listed if not one.marker or one.marker.evaluate({"extra": ""}))
    return {canonicalize_name(one.name): one for one in applying}


def _is_met(requirement: Requirement) -> bool:
    version = installed_version(requirement.name)
    return version is not None and requirement.specifier.contains(version, prereleases=True)


def _comes_with_torch(origins: Mapping[str, Origin]) -> bool:
    """Whether torch pins the Triton that is installed. A second pin would only conflict at torch's next upgrade."""
    if "torch" not in origins or "triton" not in origins or not (pin := _needs("torch").get("triton")):
        return False
    is_from_an_index = _is_met(pin) and not installed_address(metadata.distribution("triton"))
    return is_from_an_index and str(pin.specifier).startswith("==")


def _overrides(origins: Mapping[str, Origin]) -> dict[str, str]:
    """The packages that pip may refuse to install together with the others, with the reason if it is certain."""
    found = {}
    # A build of torch for the CPU does not show which Triton the runners' build pins.
    if "torch" in origins and "triton" in origins:
        found["triton"] = ""
    for name in origins:
        for needed, requirement in _needs(name).items():
            if needed in origins and installed_version(needed) and not _is_met(requirement):
                found[needed] = f"{name} asks for {requirement.name}{requirement.specifier}"
    return found
