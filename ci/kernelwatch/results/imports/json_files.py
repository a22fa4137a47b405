"""Tells which tool wrote a JSON file, and reads what it says of its commit and its machine."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import PureWindowsPath
from typing import Any

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses import bencher, google_benchmark, hyperfine, nvbench, pytest_benchmark
from kernelwatch.results.imports.found import Found

ENVIRONMENT = "imported"
_COMMIT_KEY = re.compile(r"(git)?(commit|sha|commitsha|commithash|commitid|revision)|git(hash|rev|sha1|describe)")
_DIRTY_KEY = re.compile(r"(git)?(is)?dirty")
_NO_COMMIT = ("", "unversioned", "unknown", "none")

Document = dict[str, Any]


def read_document(document: Document) -> list[Found]:
    return _reader(document)(document)


def _reader(document: Document) -> Callable[[Document], list[Found]]:
    match document:
        case {"commit_hash": _, "results": _}:
            raise KernelwatchError("it is a result of asv; copy its machine's folder into the results folder")
        case {"benchmarks": [{"fullname": _}, *_]} | {"benchmarks": list(), "machine_info": _}:
            return _pytest_benchmark
        case {"benchmarks": [{"states": _}, *_]} | {"benchmarks": list() | None, "devices": _}:
            return _nvbench
        case {"benchmarks": [{"real_time": _}, *_]} | {"benchmarks": list(), "context": _}:
            return _google_benchmark
        case {"results": [{"command": _}, *_] | []}:
            return lambda document: [Found(hyperfine.readings(document))]
    measures = (measure for own in document.values() if isinstance(own, dict) for measure in own.values())
    if any(isinstance(measure, dict) and "value" in measure for measure in measures):
        return lambda document: [Found(bencher.readings(document))]
    raise KernelwatchError(
        "it is not the JSON of pytest-benchmark, Google Benchmark, NVBench or hyperfine, nor the Bencher Metric Format"
    )


def _pytest_benchmark(document: Document) -> list[Found]:
    """The machine is named as kernelwatch names one, by its hardware, since a CI runner's host name never lasts."""
    info, git = _section(document, "machine_info"), _section(document, "commit_info")
    cpu = _section(info, "cpu")
    model, cores = _text(cpu, "brand_raw") or _text(cpu, "brand"), _text(cpu, "count")
    system, gpu = _text(info, "system"), _text(info, "gpu") or _text(info, "gpu_name")
    hardware = gpu or (f"{model} {cores} cores" if model and cores else "")
    name = machine_name(f"{hardware} {system.removeprefix('Linux')}" if hardware else _text(info, "node"))
    python = ".".join(_text(info, "python_version").split(".")[:2])
    implementation = _text(info, "python_implementation").lower().replace("cpython", "") or "py"
    machine = {"machine": name, "cpu": model, "num_cpu": cores, "gpu": gpu, "arch": _text(info, "machine")}
    machine |= {"os": f"{system} {_text(info, 'release')}".strip(), "python": python}
    readings = pytest_benchmark.readings(document)
    found = Found(
        readings,
        numbered=pytest_benchmark.numbered(document, readings),
        commit="" if _text(git, "id") in _NO_COMMIT else _text(git, "id"),
        is_dirty=git.get("dirty") is True,
        date=_text(git, "author_time") or _text(git, "time") or _text(document, "datetime"),
        machine=machine,
        env=f"{ENVIRONMENT}-{machine_name(implementation + python)}" if python else "",
    )
    return [found]


def _google_benchmark(document: Document) -> list[Found]:
    """Its context names no processor, so only the host's name tells machines apart."""
    context = _section(document, "context")
    commit, is_dirty = commit_in_context(context)
    host, cores = _text(context, "host_name"), _text(context, "num_cpus")
    name = machine_name(f"{host} {cores} cores" if host and cores else host)
    found = Found(
        google_benchmark.readings(document),
        commit=commit,
        is_dirty=is_dirty,
        date=_text(context, "date"),
        machine={"machine": name, "num_cpu": cores},
        program=PureWindowsPath(_text(context, "executable")).name,
    )
    return [found]


def commit_in_context(context: Mapping[str, Any]) -> tuple[str, bool]:
    """That of Google Benchmark, and whether it had uncommitted changes."""
    plain = {key: re.sub(r"[^a-z0-9]", "", key.lower()) for key in context}
    commits = {key: _text(context, key) for key in context if _COMMIT_KEY.fullmatch(plain[key])}
    commits = {key: commit for key, commit in commits.items() if commit.lower() not in _NO_COMMIT}
    commit = max(commits.values(), key=len, default="")
    if not all(map(commit.startswith, commits.values())):
        raise KernelwatchError(f"its context gives different commits in {' and '.join(commits)}")
    marks = (_text(context, key).lower() for key in context if _DIRTY_KEY.fullmatch(plain[key]))
    return commit, any(mark in ("1", "true", "yes", "dirty") for mark in marks)


def _nvbench(document: Document) -> list[Found]:
    """Each GPU is a machine. The commit that the file holds is NVBench's own."""
    machines = {}
    for device in _listed(document, "devices"):
        if isinstance(device, dict):
            gpu, memory = _text(device, "name"), _text(device, "global_memory_size")
            machines[_text(device, "id")] = {"machine": machine_name(gpu), "gpu": gpu, "gpu_ram": memory}
    first = next(iter(machines.values()), {})
    program = PureWindowsPath(str(next(iter(_listed(_section(document, "meta"), "argv")), ""))).name
    return [
        Found(readings, machine=first if device is None else machines.get(str(device), {}), program=program)
        for device, readings in nvbench.readings_by_device(document).items()
    ]


def machine_name(description: str) -> str:
    description = unicodedata.normalize("NFC", description)
    return "-".join(re.findall(r"(?:[^\W_]|\.)+", re.sub(r"\((R|TM)\)", "", description))).lstrip(".")


def _section(document: Mapping[str, Any], key: str) -> Document:
    return value if isinstance(value := document.get(key), dict) else {}


def _listed(document: Mapping[str, Any], key: str) -> list[Any]:
    return value if isinstance(value := document.get(key), list) else []


def _text(document: Mapping[str, Any], key: str) -> str:
    return str(value).strip() if isinstance(value := document.get(key), str | int | float) else ""
