"""Whole models under solder, in inference and in a training step: are they right, and how much is left to ATen?

python -m tests.solder.sweeps.models [--device cpu|cuda] [--full] [--autocast] [--dynamic] [NAME...]
"""

import argparse
import copy
import math
import operator
import os
import re
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

import torch
from torch._dynamo.utils import counters

import solder.pipeline
from tests.solder.sweeps.model_zoo import NETWORKS, ResNet18, build

FALLBACK_SHARE = 0.02
LIBRARY_WORK = re.compile(r"aten\.((add|b|badd|_int_|_scaled_)?mm|convolution(_backward)?|\w*attention\w*)\.")
# Solder may be this many times as far from the float64 result as eager is.
MULTIPLE = 4
# And this far besides, relative to the result, since eager can be all but exact by chance. By whether autocast is on.
FLOORS = {False: 16 * torch.finfo(torch.float32).eps, True: torch.finfo(torch.bfloat16).eps / 2}


@dataclass
class Census:
    graphs: int = 0
    nodes: int = 0
    kernels: int = 0
    library: Counter = field(default_factory=Counter)
    fallbacks: Counter = field(default_factory=Counter)
    graph_breaks: int = 0
    compile_seconds: float = 0.0

    def add(self, graph, program):
        self.graphs += 1
        self.nodes += sum(node.op == "call_function" and node.target is not operator.getitem for node in graph.nodes)
        self.kernels += len(program.kernels)
        for name in program.fallbacks:
            (self.library if LIBRARY_WORK.match(name) else self.fallbacks)[name] += 1


@contextmanager
def observed(census):
    """Counts each graph that solder compiles. The cache starts empty, as a hit is never scheduled."""
    lower, schedule, graphs = solder.pipeline.lower, solder.pipeline.schedule, []

    def lowering(module, *args, **kwargs):
        graphs.append(module.graph)
        return lower(module, *args, **kwargs)

    def scheduling(*args, **kwargs):
        program = schedule(*args, **kwargs)
        census.add(graphs[-1], program)
        return program

    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, SOLDER_CACHE_DIR=cache),
        mock.patch.multiple(solder.pipeline, lower=lowering, schedule=scheduling),
    ):
        yield


def step(module, call, batch, autocast):
    """All that one step computes, by name: outputs, buffers, and in training the gradients."""
    module.zero_grad()
    device = next(module.parameters()).device.type
    with torch.set_grad_enabled(module.training), torch.autocast(device, torch.bfloat16, enabled=autocast):
        results = dict(call(**batch))
    if module.training:
        results["loss"].backward()
        results |= {f"gradient of {name}": parameter.grad for name, parameter in module.named_parameters()}
    results |= dict(module.named_buffers())
    return {name: tensor.detach().clone() for name, tensor in results.items() if tensor is not None}


def exact_step(module, batch, run):
    """The step in float64, with the choices of `run` where a rounding makes one."""
    wide = copy.deepcopy(module).double()
    batch = {name: tensor.double() if tensor.is_floating_point() else tensor for name, tensor in batch.items()}
    choices = {"choices": run} if isinstance(module, ResNet18) and module.training else {}
    return step(wide, wide, batch | choices, autocast=False)


def errors(run, exact):
    """For each tensor, the error and the tensor's own size: over all elements, and in the worst one."""
    return {
        (name, measure): tuple(
            torch.linalg.vector_norm(part, order).item() for part in (run[name].double() - want, want.double())
        )
        for name, want in exact.items()
        for measure, order in (("norm", 2), ("largest element", math.inf))
    }


def judge(got, eager, exact_for, floor):
    """The faults, and the largest share of its allowance that any error takes."""
    kinds = [{name: (tensor.dtype, tensor.shape) for name, tensor in run.items()} for run in (got, eager)]
    if unlike := sorted(name for name in got | eager if kinds[0].get(name) != kinds[1].get(name)):
        return [f"{name} is {kinds[0].get(name)}, not {kinds[1].get(name)}" for name in unlike], math.inf
    ours, theirs = (errors(run, exact_for(run)) for run in (got, eager))
    faults, worst = [], 0.0
    for (name, measure), (eager_error, size) in theirs.items():
        error = ours[name, measure][0]
        if size < eager_error and name.endswith(".bias"):
            # A key's bias has no effect, so its gradient is the rounding left of terms as large as the weight's.
            size = theirs[name.removesuffix("bias") + "weight", measure][1]
        allowed = MULTIPLE * eager_error + floor * size if eager[name].is_floating_point() else 0
        if not error <= allowed < math.inf:
            faults.append(f"{name}: the {measure} is {size:.2g} and off by {error:.2g}; eager's by {eager_error:.2g}")
        worst = max(worst, error / allowed if allowed else 0)
    return faults, worst


def check(network, training, options, census):
    """Yields the faults of one model in one mode."""
    pristine = network.module.to(options.device).train(training)
    eager, subject = copy.deepcopy(pristine), copy.deepcopy(pristine)
    torch.compiler.reset()
    counters.clear()
    compiled = torch.compile(subject, backend="solder", dynamic=options.dynamic)
    for index, batch in enumerate(network.batches[: 1 + options.dynamic]):
        batch = {name: tensor.to(options.device) for name, tensor in batch.items() if training or name != "labels"}
        for module in (eager, subject):
            module.load_state_dict(pristine.state_dict())
        wanted = step(eager, eager, batch, options.autocast)
        started = time.perf_counter()
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            got = step(subject, compiled, batch, options.autocast)
        if index == 0:
            census.compile_seconds += time.perf_counter() - started
            census.graph_breaks += counters["graph_break"].total()
        faults, worst = judge(
            got, wanted, lambda run, batch=batch: exact_step(pristine, batch, run), FLOORS[options.autocast]
        )
        label = f"{'training' if training else 'inference'} on {list(next(iter(batch.values())).shape)}"
        print(f"  {label}: {len(wanted)} tensors, the worst at {worst:.0%} of its allowance")
        yield from (f"{label}: {fault}" for fault in faults)


def sweep(name, options):
    """Prints one model's report, and returns its faults."""
    census, faults = Census(), []
    for training in (False, True):
        graphs = census.graphs
        try:
            with observed(census):
                faults.extend(check(build(name, options.full), training, options, census))
            if census.graphs - graphs < 1 + training:
                faults.append(f"solder compiled only {census.graphs - graphs} graphs")
        except Exception as error:
            traceback.print_exc()
            faults.append(f"{'training' if training else 'inference'}: {type(error).__name__}: {error!s:.500}")
    share = census.fallbacks.total() / max(census.nodes, 1)
    print(
        f"  {census.graphs} graphs, {census.graph_breaks} graph breaks, {census.nodes} nodes, "
        f"{census.kernels} kernels, {census.compile_seconds:.1f} s to compile and run once"
    )
    for title, counts in (("library", census.library), (f"fallbacks, {share:.1%} of the nodes", census.fallbacks)):
        print(f"  {title}: {', '.join(f'{op} {count}' for op, count in counts.most_common()) or 'none'}")
    if share >= FALLBACK_SHARE:
        faults.append(f"{share:.1%} of the nodes fall back; it must be under {FALLBACK_SHARE:.0%}")
    return faults


def parse_options(arguments):
    parser = argparse.ArgumentParser(prog="python -m tests.solder.sweeps.models", description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NETWORKS)}; default: all")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--full", action="store_true", help="the real models' sizes")
    parser.add_argument("--autocast", action="store_true", help="under autocast to bfloat16")
    parser.add_argument("--dynamic", action="store_true", help="a second size, which must not recompile")
    options = parser.parse_intermixed_args(arguments)
    if unknown := [name for name in options.names if name not in NETWORKS]:
        parser.error(f"no model is called {', '.join(unknown)}; the models are {', '.join(NETWORKS)}")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and torch sees none")
    return options


def main(arguments=None):
    options = parse_options(arguments)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    failed = []
    for name in options.names or NETWORKS:
        print(name, flush=True)
        for fault in (faults := sweep(name, options)):
            print(f"  FAILED {fault}", flush=True)
        if faults:
            failed.append(name)
    print(f"Failed: {', '.join(failed)}" if failed else "All passed")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
