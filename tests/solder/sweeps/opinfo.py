"""Runs torch's OpInfo database through solder, against eager. The exit status is 1 if a target is missed.

An entry's samples are compiled as one graph. `aot_eager` goes first: what it gets wrong is torch's fault, not solder's.
"""

import argparse
import contextlib
import gc
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter
from typing import NamedTuple
from unittest.mock import patch

import torch
import torch._inductor.compile_fx  # Slow to import, so the workers inherit it.
from torch.utils._pytree import tree_leaves, tree_map_only

from solder import pipeline
from solder.errors import summary
from tests.solder.fuzz.workers import Lost, Workers
from tests.solder.rungs import duplicate

LEAST_SHARE_PASSED = 0.98
LEAST_WITHOUT_FALLBACK = 350
# torch.testing's own.
TOLERANCES = {torch.float64: (1e-7, 1e-7), torch.float32: (1.3e-6, 1e-5), torch.float16: (1e-3, 1e-5)}
TOLERANCES |= {torch.bfloat16: (1.6e-2, 1e-5), torch.complex64: (1.3e-6, 1e-5), torch.complex128: (1e-7, 1e-7)}
# Past those, a result may still be this many times as far from a float64 one as eager's is.
SLACK = 4
UNSPECIFIED_VALUES = re.compile(r"(new_)?empty.*|resize_(as_)?")


class Result(NamedTuple):
    verdict: str
    """`pass`, `wrong`, `error`, or `torch` if eager or aot_eager fails too."""
    detail: str = ""
    fallbacks: tuple[str, ...] = ()


def database():
    """Imported by the workers alone, as the import touches CUDA."""
    from torch.testing._internal import common_methods_invocations as module

    module.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)  # Dynamo cannot trace a reseeding.
    return {op.full_name: op for op in module.op_db}


def names(args):
    return [
        name
        for name, op in database().items()
        if args.dtype in (op.supported_backward_dtypes if args.gradients else op.supported_dtypes)(args.device)
        and (op.supports_autograd or not args.gradients)
        and (op.error_inputs_func or not args.errors)
        and re.fullmatch(args.only, name)
    ]


def draw_samples(op, args):
    torch.manual_seed(args.seed)
    samples = list(op.sample_inputs(args.device, args.dtype, requires_grad=args.gradients))
    drawn = random.Random(args.seed).sample(samples, min(args.samples, len(samples)))
    # torch leaves open which of two equal elements `topk` names, and 16 bits make ties common.
    untied = ranks if op.name == "topk" else lambda first: first
    calls = [((untied(sample.input), *sample.args), sample.kwargs) for sample in drawn]
    return tree_map_only(torch.Tensor, with_nonfinite, calls) if args.nonfinite else calls


def with_nonfinite(x):
    """A copy in which about three elements are NaN or infinite. With more, every reduction would be NaN."""
    if not x.is_floating_point() or x.layout != torch.strided:
        return x
    planted = torch.tensor([torch.nan, torch.inf, -torch.inf]).to(x)[torch.randint(3, x.shape)]
    chosen = torch.rand(x.shape) < 3 / (x.numel() + 6)
    # With gaps, eager skips its vector formulas, some of which disagree about NaN with its scalar and CUDA ones.
    spread = x.new_zeros(*x.shape, 2)[..., 0]
    return spread.copy_(torch.where(chosen.to(x.device), planted, x.detach())).requires_grad_(x.requires_grad)


def ranks(x):
    return x.flatten().argsort().argsort().view(x.shape).to(x.dtype).requires_grad_(x.requires_grad)


def copy_of(sample, args, widen):
    def one(tensor):
        is_dense = tensor.layout == torch.strided and not (tensor.is_conj() or tensor.is_neg())
        twin = duplicate([tensor], tensor.device)[0].detach() if is_dense else tensor.detach().clone()
        if args.channels_last and is_dense and twin.dim() > 1:
            twin = twin.movedim(1 % (twin.dim() - 1), -1).contiguous().movedim(-1, 1 % (twin.dim() - 1))
        return (twin.double() if widen and twin.dtype == args.dtype else twin).requires_grad_(tensor.requires_grad)

    if widen:  # An argument `dtype=` would narrow the reference again.
        sample = tree_map_only(torch.dtype, lambda dtype: torch.float64 if dtype == args.dtype else dtype, sample)
    return tree_map_only(torch.Tensor, one, sample)


def observe(op, samples, args, backend=None, widen=False):
    """The results, then the inputs afterwards, then the gradients."""
    function = op.get_op()

    def call_each(calls):
        return [function(*positional, **keywords) for positional, keywords in calls]

    calls = [copy_of(sample, args, widen) for sample in samples]
    torch.compiler.reset()
    torch.manual_seed(args.seed)
    options = {"options": {"dropout": "aten", **args.options}} if backend == "solder" else {}
    run = torch.compile(call_each, backend=backend, fullgraph=True, dynamic=args.dynamic, **options)
    results = tree_leaves((run if backend else call_each)(calls))
    inputs = [leaf for leaf in tree_leaves(calls) if isinstance(leaf, torch.Tensor)]
    outputs = [result for result in results if isinstance(result, torch.Tensor) and result.requires_grad]
    if not outputs:
        return results, inputs, []
    generator = torch.Generator().manual_seed(args.seed)
    upstream = [torch.randn(one.shape, generator=generator).to(args.dtype).to(one) for one in outputs]
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    return results, inputs, torch.autograd.grad(outputs, leaves, upstream, materialize_grads=True)


def difference(got, want, exact, with_values, nan_for_infinity):
    """How two results differ, or None. `exact` gives the float64 result, if there is one."""
    if not isinstance(want, torch.Tensor):
        return None if got == want or (got != got and want != want) else f"{got!r} is not {want!r}"
    if not isinstance(got, torch.Tensor) or (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"the type or shape is not {want.dtype}{list(want.shape)}"
    got, want = (one.detach().to_dense() for one in (got, want))
    relative, absolute = TOLERANCES.get(want.dtype, (0, 0))
    if nan_for_infinity and want.is_floating_point():  # The order of a sum decides between them.
        got = torch.where(got.isnan() & want.isinf() | got.isinf() & want.isnan(), want, got)
    if not with_values or (close := got.isclose(want, relative, absolute, equal_nan=True)).all():
        return None
    if relative and (reference := exact()) is not None and reference.shape == want.shape:
        ours, eagers = ((one - reference.detach().to_dense()).abs() for one in (got, want))
        worst = eagers.nan_to_num(0, posinf=0).max()
        if (close | (ours <= SLACK * worst + absolute + relative * want.abs()) & want.isfinite()).all():
            return None
    return f"{int((~close).sum())} of {close.numel()} elements differ: {got[~close][0]} is not {want[~close][0]}"


def significant_strides(value):
    if isinstance(value, torch.Tensor) and value.layout == torch.strided and value.numel():
        return [stride for size, stride in zip(value.shape, value.stride(), strict=True) if size > 1]
    return None


def fault(name, got, want, exact, args):
    with_values = not UNSPECIFIED_VALUES.fullmatch(name)
    for group, title in enumerate(["result", "input", "gradient"]):
        if len(got[group]) != len(want[group]):
            return f"there are {len(got[group])} {title}s, not {len(want[group])}"
        for place, pair in enumerate(zip(got[group], want[group], strict=True)):
            found = difference(*pair, lambda g=group, p=place: exact(g, p), with_values, args.nonfinite)
            if found:
                return f"{title} {place}: {found}"
    for place, strides in enumerate(zip(*(map(significant_strides, one[0]) for one in (got, want)), strict=True)):
        if strides[0] != strides[1]:
            return f"result {place} has strides {strides[0]}, not {strides[1]}"
    return None


def run_entry(name, args):
    op, fallbacks, references = database()[name], [], []

    def exact(group, place):
        try:
            references.append(references[0] if references else observe(op, samples, args, widen=True))
            return references[0][group][place]
        except Exception:
            return None

    try:
        samples = draw_samples(op, args)
        want = observe(op, samples, args)
        if found := fault(name, observe(op, samples, args, "aot_eager"), want, exact, args):
            return Result("torch", found)
    except Exception as error:
        return Result("torch", summary(error))

    def counting(*arguments, schedule=pipeline.schedule):
        program = schedule(*arguments)
        fallbacks.extend(program.fallbacks)
        return program

    with tempfile.TemporaryDirectory() as cache, patch.object(pipeline, "schedule", counting):
        os.environ["SOLDER_CACHE_DIR"] = cache  # Empty, as a cached graph is never scheduled.
        try:
            found = fault(name, observe(op, samples, args, "solder"), want, exact, args)
        except Exception as error:
            return Result("error", summary(getattr(error, "inner_exception", error)))
    return Result("wrong" if found else "pass", found or "", tuple(dict.fromkeys(fallbacks)))


def run_refusals(name, args):
    """The entry's inputs that eager refuses. Of the faults that tracing lets pass, solder must refuse each as well."""
    op = database()[name]

    def refuses(sample, backend):
        try:
            observe(op, [((sample.input, *sample.args), sample.kwargs)], args, backend)
        except Exception:
            return True
        return False

    with tempfile.TemporaryDirectory() as cache:
        os.environ["SOLDER_CACHE_DIR"] = cache
        for case in op.error_inputs(args.device) if op.error_inputs_func else ():
            if not refuses(case.sample_input, "solder") and refuses(case.sample_input, "aot_eager"):
                return Result("wrong", f"no error, where eager has {case.error_regex!r}")
    return Result("pass")


def run_eagerly(name, args):
    op = database()[name]
    with contextlib.suppress(Exception):
        observe(op, draw_samples(op, args), args)


def blame(name, lost, args):
    """A crash is torch's own if eager alone has it too."""
    with Workers(patience=300, on_gpu=args.device == "cuda") as alone:
        eager = alone.call(run_eagerly, name, args)
    return Result("torch" if isinstance(eager, Lost) else "error", f"{lost.kind}: {lost.detail}")


def sweep(workers, args):
    pending, results = workers.call(names, args)[:: args.every][::-1], {}
    while pending or workers.busy:
        while pending and len(workers.busy) < args.jobs:
            workers.submit(pending[-1], run_refusals if args.errors else run_entry, pending.pop(), args)
        name, result = workers.collect()
        result = results[name] = blame(name, result, args) if isinstance(result, Lost) else result
        if args.verbose or result.verdict in ("wrong", "error"):
            print(f"{result.verdict:5} {name}: {result.detail[:200]}{' '.join(result.fallbacks)}", flush=True)
    return results


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.solder.sweeps.opinfo", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", type=lambda name: getattr(torch, name), default=torch.float32)
    parser.add_argument("--samples", type=int, default=4, help="for each entry")
    parser.add_argument("--seed", type=int, default=0, help="picks the samples")
    parser.add_argument("--only", default=".*", metavar="REGEX", help="entries whose whole name matches")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="every N-th entry")
    parser.add_argument("--gradients", action="store_true")
    parser.add_argument("--errors", action="store_true", help="the inputs that eager refuses")
    parser.add_argument("--channels-last", action="store_true", help="and matrices transposed")
    parser.add_argument("--nonfinite", action="store_true", help="plant NaN and infinities in the inputs")
    parser.add_argument("--dynamic", action="store_true")
    parser.add_argument("--interpreter", dest="options", action="store_const", const={"target": "triton"}, default={})
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--verbose", action="store_true", help="print every entry, with its fallbacks")
    return parser.parse_args()


def main():
    args, started = parse_arguments(), time.monotonic()
    gc.freeze()
    with Workers(patience=300, on_gpu=args.device == "cuda") as workers:
        results = sweep(workers, args).values()
    counts = Counter(result.verdict for result in results)
    able, own = len(results) - counts["torch"], sum(one.verdict == "pass" and not one.fallbacks for one in results)
    print(f"{len(results)} entries in {time.monotonic() - started:.0f} s, of which aot_eager passes {able}.")
    print(f"Of those, solder passes {counts['pass']}, {own} with no fallback.")
    print(f"{counts['wrong']} are wrong, and {counts['error']} raise an error.")
    is_variant = args.gradients or args.errors or args.nonfinite
    is_whole = (args.only, args.every, args.dtype, is_variant) == (".*", 1, torch.float32, False)
    enough = able and counts["pass"] >= LEAST_SHARE_PASSED * able and (own >= LEAST_WITHOUT_FALLBACK or not is_whole)
    return int(counts["wrong"] > 0 or not enough)


if __name__ == "__main__":
    sys.exit(main())
