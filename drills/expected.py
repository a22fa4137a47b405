"""Compares what kernelwatch reads with the counts that another reader took from the same asv results.

Run `python -m drills.expected FOLDER...` after a change to the reader; each folder holds results/ and expected.json.
"""

import json
import math
from pathlib import Path

import typer

from kernelwatch.results.history import History, read_history


def count(history: History) -> dict[str, float]:
    """Under the names that `expected.json` uses, where a series is one with a finite value."""
    points = history.points.join(history.series[["benchmark", "current"]], on="series")
    listed = points["benchmark"].map({name: one.version for name, one in history.benchmarks.items()})
    version = points["version"].astype(str)
    outdated = listed.notna() & (listed != "") & (version != "") & (version != listed)
    ok, failed = points["status"] == "ok", points["status"] == "failed"
    wholly_failed = failed.groupby([points["run"], points["benchmark"]]).transform("all")
    return {
        "result_files": len(history.runs),
        "commits": len(history.commits),
        "machines": history.runs["machine"].nunique(),
        "machine_environment_pairs": len(history.runs[["machine", "env"]].drop_duplicates()),
        "series": points.loc[ok, "series"].nunique(),
        "series_split_by_version": len(points.loc[ok, ["series", "version"]].drop_duplicates()),
        "finite_values": int(ok.sum()),
        "sum_of_finite_values": math.fsum(history.table()["value"].dropna()),
        "finite_values_matching_benchmarks_json": int((ok & points["current"] & ~outdated).sum()),
        "values_nan": int((points["status"] == "skipped").sum()),
        "values_null": int((failed & ~wholly_failed).sum()),
        "entries_wholly_null": len(points.loc[wholly_failed, ["run", "benchmark"]].drop_duplicates()),
        "entries_not_in_benchmarks_json": len(points.loc[listed.isna(), ["run", "benchmark"]].drop_duplicates()),
        "entries_of_an_older_version": len(points.loc[outdated, ["run", "benchmark"]].drop_duplicates()),
        "benchmarks_with_several_versions": int((version.groupby(points["benchmark"]).nunique() > 1).sum()),
    }


def matches(folder: Path) -> bool:
    stated = json.loads((folder / "expected.json").read_bytes())
    expected = stated | stated["oddities"] | stated["asv"]
    history = read_history(folder / "results", print)
    found = count(history)
    # An oddity that does not occur is not listed.
    wrong = [name for name in found if not math.isclose(found[name], expected.get(name, 0), rel_tol=1e-12)]
    print(f"{folder}: {len(found) - len(wrong)} of {len(found)} counts match")
    for name in wrong:
        print(f"  {name}: read {found[name]}, expected {expected.get(name, 0)}")
    return not wrong and not history.problems


def main(folders: list[Path]) -> None:
    outcomes = [matches(folder) for folder in folders]
    raise typer.Exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    typer.run(main)
