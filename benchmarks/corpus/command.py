"""Measures solder against eager and Inductor on real models and their subgraphs, and ranks the cases by time lost."""

import argparse
import json
import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import torch

from kernelwatch.measure.machine import active_device

from . import operators, report, subgraphs, whole_models, zoo
from .case import Operand, Subgraph
from .harvest import harvest
from .result import INDUCTOR, OURS, TUNED, Result
from .workers import Worker, cores, share_out


def _harvest(name: str, device: str, path: Path) -> None:
    found = harvest(name, zoo.build(name, device), device)
    torch.save(found, unfinished := path.with_suffix(".new"))
    unfinished.replace(path)


def _cases(settings: argparse.Namespace, device: str) -> list[subgraphs.Case]:
    """Harvests the models that the folder does not hold yet."""
    folder = settings.out / f"{device}-subgraphs"
    folder.mkdir(parents=True, exist_ok=True)
    names = [name for name in zoo.PARTS[settings.part] if settings.only.match(name)]
    paths = {name: folder / f"{name.replace('/', '-')}.pt" for name in names}

    def harvest_one(_core: int, name: str) -> None:
        try:
            with closing(Worker()) as worker:
                worker.ask(_harvest, name, device, paths[name])
        except RuntimeError as error:
            raise SystemExit(f"cannot harvest {name}: {error}") from None

    share_out(range(settings.jobs), [name for name, path in paths.items() if not path.exists()], harvest_one)
    with torch.serialization.safe_globals([Subgraph, Operand]):
        found = [one for path in paths.values() for one in torch.load(path)[: settings.per_model]]
    found.sort(key=lambda one: -len(one.source))  # The longest take longest to compile.
    return [*found, *(one for one in operators.PARTS[settings.part] if settings.only.match(one.name))]


def _run_for_profiler(case: subgraphs.Case, device: str, contenders: Sequence[str]) -> None:
    prepared = subgraphs.prepare(case, device, contenders)
    for function in prepared.functions.values():
        run, _ = prepared.call(function, 0)
        with torch.cuda.profiler.profile():
            run()
            torch.cuda.synchronize()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.corpus", description=__doc__)
    parser.add_argument("part", choices=zoo.PARTS, help="the models to tune on, or those only to score on")
    parser.add_argument("--kind", choices=["subgraphs", "models"], help="by default both")
    parser.add_argument(
        "--only", type=re.compile, default="", metavar="REGEX", help="the models and operators it starts"
    )
    parser.add_argument("--per-model", type=int, default=4, metavar="N", help="keep the N heaviest subgraphs (4)")
    parser.add_argument("--contenders", type=lambda text: text.split(","), help="such as eager,solder,inductor:MODE")
    parser.add_argument("--jobs", type=int, default=len(cores()), help="processes that compile at once")
    parser.add_argument("--out", type=Path, default=Path(".kernelwatch/corpus"), help="for subgraphs and results")
    parser.add_argument("--show", metavar="CASE", help="print a subgraph's source")
    parser.add_argument("--profile", metavar="CASE", help="run it once, for `ncu --profile-from-start off`")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    parser, device = _parser(), active_device()
    settings = parser.parse_args(arguments)
    peers = [TUNED, *(["liger"] if find_spec("liger_kernel") else [])] if device == "cuda" else []
    contenders = settings.contenders or ["eager", INDUCTOR, OURS, *peers]
    if name := settings.show or settings.profile:
        settings.only, settings.per_model = re.compile(re.escape(name.rpartition("/")[0] or name)), None
        if not (case := next((one for one in _cases(settings, device) if one.name == name), None)):
            parser.error(f"the part {settings.part} has no case {name!r}")
        if settings.show:
            print(
                case.source,
                *(f"# {one.dtype} {list(one.shape)}, strides {one.stride()}" for one in case.inputs("meta")),
                sep="\n",
            )
        else:
            _run_for_profiler(case, device, settings.contenders or [OURS])
        return 0
    models = [name for name in zoo.PARTS[settings.part] if settings.only.match(name)]
    if not (models or any(settings.only.match(one.name) for one in operators.PARTS[settings.part])):
        parser.error(f"no model or operator matches {settings.only.pattern!r}")
    everything: list[Result] = []

    def publish(kind: str, results: Sequence[Result], text: str) -> None:
        path = settings.out / f"{device}-{settings.part}-{kind}.json"
        path.write_text(json.dumps(list(map(asdict, results))))
        print(f"{text}\n\nEach kernel's time is in {path}.\n", flush=True)
        everything.extend(results)

    settings.out.mkdir(parents=True, exist_ok=True)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    if settings.kind != "models":
        results = subgraphs.measure(_cases(settings, device), device, contenders, settings.jobs)
        publish("subgraphs", results, report.subgraphs(results))
    if settings.kind != "subgraphs" and models:
        compilers = [one for one in contenders if one in (INDUCTOR, OURS)]
        with tempfile.TemporaryDirectory(prefix="corpus-", ignore_cleanup_errors=True) as caches:
            results = whole_models.measure(models, device, compilers, settings.jobs, Path(caches))
        publish("models", results, report.models(results))
    return int(any(OURS in result.faults for result in everything))
