"""`make scale`: times `export` and `dashboard` on a history of SciPy's size, relative to parsing its JSON.

python -m drills.scale [--commits N] [--cases N]
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import typer
from playwright.sync_api import sync_playwright

from drills.synthetic import SCIPY, Size, Synthetic

_PARSE = (
    "import json, pathlib, sys\nfor path in pathlib.Path(sys.argv[1]).rglob('*.json'): json.loads(path.read_bytes())"
)
_MOST_GIGABYTES = 1.5


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float


class Check(NamedTuple):
    title: str
    value: float
    limit: float


def run(title: str, *arguments: str | Path, cache: Path) -> Cost:
    """Run Python in a new process, so that its imports are timed too."""
    started = time.perf_counter()
    variables = os.environ | {"KERNELWATCH_CACHE_DIR": str(cache)}
    process = subprocess.Popen([sys.executable, *arguments], env=variables, cwd=cache.parent, stderr=subprocess.PIPE)
    errors = process.stderr.read().decode() if process.stderr else ""
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{title} failed:\n{errors}")
    cost = Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)
    print(f"{title:<20}{cost.seconds:6.1f} s {cost.cpu_seconds:6.1f} s of CPU {cost.gigabytes:5.2f} GB", flush=True)
    return cost


def overview_seconds(page: Path, chromium: str) -> float:
    """From opening the page in a new browser until a search of it has answered, by the page's own clock."""
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        tab = browser.new_page()
        tab.goto(page.as_uri())
        tab.fill("#search", "no such benchmark")
        tab.wait_for_selector("#benchmarks .empty")
        return float(tab.evaluate("performance.now()")) / 1000


def checks(size: Size, scratch: Path, chromium: str) -> Iterator[Check]:
    results, site, history = scratch / "results", scratch / "site", Synthetic(size)
    history.write(results)
    files = list(results.glob("*/*-*.json"))
    print(f"{len(files)} files, {sum(file.stat().st_size for file in files) / 1e6:.0f} MB", flush=True)

    parse = run("parsing the JSON", "-c", _PARSE, results, cache=scratch / "unused")
    for name in ("results.csv", "results.parquet"):
        title = f"export to {name.partition('.')[2]}"
        cost = run(title, "-m", "kernelwatch", "export", results, "--out", name, cache=scratch / f"cache of {name}")
        yield Check(f"{title}, over parsing", cost.seconds / parse.seconds, 3)
        yield Check(f"{title}, in GB", cost.gigabytes, _MOST_GIGABYTES)

    build = "-m", "kernelwatch", "dashboard", results, "--out", site
    first = run("first build", *build, cache=scratch / "cache")
    history.add_commit(results)
    again = run("rebuild", *build, cache=scratch / "cache")
    print(f"the site takes {sum(file.stat().st_size for file in site.rglob('*')) / 1e6:.0f} MB")
    yield Check("first build, over parsing", first.seconds / parse.seconds, 4)
    yield Check("either build, in GB", max(first.gigabytes, again.gigabytes), _MOST_GIGABYTES)
    yield Check("rebuild, over first build", again.seconds / first.seconds, 0.25)
    yield Check("overview, in seconds", overview_seconds(site / "index.html", chromium), 2)


def main(commits: int = SCIPY.commits, cases: int = SCIPY.cases) -> None:
    chromium = shutil.which("chromium") or sys.exit("chromium is not installed")
    with tempfile.TemporaryDirectory() as scratch:
        done = list(checks(Size(commits, cases=cases), Path(scratch), chromium))
    for title, value, limit in done:
        print(f"{'pass' if value <= limit else 'FAIL'}  {title:<30}{value:6.2f}, at most {limit}")
    sys.exit(any(value > limit for _, value, limit in done))


if __name__ == "__main__":
    typer.run(main)
