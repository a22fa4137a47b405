"""Adds to asv's result files what it has no column for: each series' peak memory, and a hash of its workload."""

import itertools
import json
import math
import tempfile
from pathlib import Path
from typing import Any

from kernelwatch.asv_internals import Results, util
from kernelwatch.measure import measured
from kernelwatch.results.versions import NewerWorkloads, Workloads, with_workloads, workloads_in
from kernelwatch.series import memory_name

_stock_add_result, _stock_save = Results.add_result, Results.save
toolchains: dict[str, dict[str, str]] = {}
"""For each commit that ran with packages of its own, the versions that take the place of the machine's."""


def add_result(results: Any, benchmark: dict[str, Any], result: Any, **options: Any) -> None:
    """asv calls this once it has run all of a benchmark's combinations."""
    _stock_add_result(results, benchmark, result, **options)
    found, name = measured.collect(), benchmark["name"]
    if found:
        own = vars(results).setdefault("workloads", {}).setdefault(name, {})
        own |= {", ".join(values): one.workload for values, one in found.items()}
    peaks = {values: one.memory for values, one in found.items() if one.memory is not None}
    if peaks or memory_name(name) in results.get_all_result_keys():
        # A combination that failed counts as skipped here, so that its failure is reported once.
        cells = [peaks.get(values, math.nan) for values in itertools.product(*benchmark["params"])]
        exact = result._replace(result=cells, samples=[None] * len(cells), number=[None] * len(cells), profile=None)
        options |= {"append_samples": False, "duration": None}
        _stock_add_result(results, benchmark | {"name": memory_name(name)}, exact, **options)


def save(results: Any, result_dir: str) -> None:
    """A run of some benchmarks keeps what the file holds for the others, as asv does."""
    path = Path(result_dir, results._filename)
    results.params.update(toolchains.get(results.commit_hash, {}))
    workloads = _stored_workloads(path)
    for name, own in vars(results).get("workloads", {}).items():
        workloads[name] = workloads.get(name, {}) | own
    # Elsewhere first, so that a kill cannot leave the file without its workloads.
    with tempfile.TemporaryDirectory() as folder:
        _stock_save(results, folder)
        document = json.loads(Path(folder, results._filename).read_bytes())
    util.write_json(str(path), with_workloads(document, workloads) if workloads else document, compact=True)


def _stored_workloads(path: Path) -> Workloads:
    try:
        return workloads_in(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return {}
    except NewerWorkloads as error:
        raise util.UserError(f"{path} is left as it is, as {error}") from error
