"""Puts what Poetry, pixi, conda and the lock files say of a package into pip's words."""

import platform
import re
from collections.abc import Iterator, Mapping
from typing import Any

from kernelwatch.gate.packages.pip_lines import table_in

_CONDA_SPEC = re.compile(r"(?:\S+::)?([\w.-]+)\s*([<>!~=]*)\s*([^\s=]*).*")
_NOT_PYTHON_PACKAGES = re.compile(r"python|.*cuda.*|.*cudnn.*")
_NAMES_ON_PYPI = {"pytorch": "torch", "pytorch-gpu": "torch", "torchtriton": "triton"}
_OF_AN_OPTION = re.compile(r"\b(extras?|dependency_groups)\b")


def of_conda(entry: str) -> str | None:
    """None for what pip cannot install, such as CUDA."""
    spec = _CONDA_SPEC.fullmatch(entry)
    if spec is None or _NOT_PYTHON_PACKAGES.fullmatch(spec[1]):
        return None
    name, operator, version = spec.groups()
    is_prefix = version and operator in ("", "=")
    limit = f"=={version.rstrip('.*')}.*" if is_prefix else entry[spec.start(2) :]
    return _NAMES_ON_PYPI.get(name, name) + ("" if version == "*" else limit)


def of_pixi(feature: dict[str, Any]) -> Iterator[str]:
    """A manifest is its own default feature. What it has for this platform replaces what it has for any."""
    machine = platform.machine().replace("x86_64", "64")
    tables = [feature, *(table_in(table_in(feature, "target"), name) for name in ("unix", "linux", f"linux-{machine}"))]
    conda, pypi = (
        {name: entry for table in tables for name, entry in table_in(table, key).items()}
        for key in ("dependencies", "pypi-dependencies")
    )
    for name, entry in conda.items():
        yield from filter(None, [of_conda(f"{name} {_version_in(entry)}")])
    for name, entry in pypi.items():
        yield from_git(name, entry) or name + _version_in(entry).removeprefix("*")


def pixi_features(manifest: dict[str, Any]) -> dict[str, list[str]]:
    features = table_in(manifest, "feature")
    return {name: list(of_pixi(table_in(features, name))) for name in features}


def of_poetry(dependencies: Mapping[str, Any]) -> Iterator[str]:
    for name, entries in dependencies.items():
        for entry in entries if isinstance(entries, list) else [entries]:
            text = from_git(name, entry) or name + ",".join(_poetry_limits(_version_in(entry)))
            markers = list(_poetry_markers(entry)) if isinstance(entry, dict) else []
            yield f"{text} ; {' and '.join(f'({one})' for one in markers)}" if markers else text


def poetry_groups(poetry: dict[str, Any]) -> dict[str, list[str]]:
    groups = table_in(poetry, "group")
    tables = {name: table_in(table_in(groups, name), "dependencies") for name in groups}
    tables["dev"] = table_in(poetry, "dev-dependencies") | tables.get("dev", {})
    return {name: list(of_poetry(table)) for name, table in tables.items()}


def of_locked(entry: dict[str, Any]) -> str:
    """With its marker, as a lock may hold a package in one version for each Python or platform."""
    source, name = table_in(entry, "source"), entry.get("name")
    text = f"{name}=={entry.get('version')}"
    if "git" in source:
        text = f"{name} @ git+" + re.sub(r"(\?.*)?#", "@", str(source["git"]))
    elif source.get("type") == "git":
        text = f"{name} @ git+{source.get('url')}@{source.get('resolved_reference')}"
    given = entry.get("resolution-markers") or entry.get("markers") or entry.get("marker") or []
    markers = [given] if isinstance(given, str) else list(given.values() if isinstance(given, dict) else given)
    # Nothing tells which extras and groups were installed.
    if not markers or any(_OF_AN_OPTION.search(str(one)) for one in markers):
        return text
    return f"{text} ; {' or '.join(f'({one})' for one in markers)}"


def _version_in(entry: object) -> str:
    return str(entry.get("version", "*") if isinstance(entry, dict) else entry)


def from_git(name: str, entry: object) -> str:
    if not (isinstance(entry, dict) and "git" in entry):
        return ""
    revision = entry.get("rev") or entry.get("tag") or entry.get("branch")
    return f"{name} @ git+{entry['git']}" + (f"@{revision}" if revision else "")


def _poetry_markers(entry: dict[str, Any]) -> Iterator[str]:
    if "markers" in entry:
        yield str(entry["markers"])
    if "platform" in entry:
        yield f"sys_platform == '{entry['platform']}'"
    options = [_poetry_limits(one) for one in re.split(r"\|+", str(entry.get("python", "*")))]
    if all(options):
        yield " or ".join(" and ".join(map(_python_marker, limits)) for limits in options)


def _python_marker(limit: str) -> str:
    version = limit.lstrip("<>=!~ ")
    variable = "python_full_version" if version.count(".") > 1 else "python_version"
    return f"{variable} {limit.removesuffix(version)} '{version}'"


def _poetry_limits(text: str) -> list[str]:
    limits = ",".join(_poetry_limit(one.strip()) for one in re.split(r",|\s(?=[<>=!~^])", text))
    return list(filter(None, limits.split(",")))


def _poetry_limit(text: str) -> str:
    """`^1.2` allows what keeps the first number that is not 0, and `~1.2.3` what keeps the first two."""
    if not (found := re.fullmatch(r"([\^~])\s*(\d+(?:\.\d+)*)(\S*)", text)):
        return "" if text == "*" else f"=={text}" if text[:1].isdigit() else text
    numbers = found[2].split(".")
    kept = 2 if found[1] == "~" else next((at for at, one in enumerate(numbers, 1) if int(one)), len(numbers))
    return f">={found[2]}{found[3]},=={'.'.join(numbers[:kept])}.*"
