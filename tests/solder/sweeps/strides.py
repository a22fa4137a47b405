"""Compares the strides that solder traces with eager's, over OpInfo's samples in permuted layouts.

It builds no kernel. Run it for each new release of torch, and add what it finds to `frontend/strides.py`.
"""

import argparse
import logging
import random
import re
import sys
import warnings
from functools import partial

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from solder.frontend.capture import capture
from tests.solder.sweeps.opinfo import database, significant_strides

LAYOUTS = ["channels last", "transposed", "shuffled", "mixed", "mixed"]


def laid_out(layout, rng, x):
    if x.layout != torch.strided or x.dim() < 2:
        return x
    layout = rng.choice(["contiguous", "gaps", *LAYOUTS[:3]]) if layout == "mixed" else layout
    order = list(range(x.dim()))
    if layout == "channels last" and x.dim() > 2:
        order.append(order.pop(1))
    elif layout in ("channels last", "transposed"):
        order.append(order.pop(-2))
    elif layout != "contiguous":
        rng.shuffle(order)
    memory = x.permute(order).contiguous()
    memory = torch.stack([memory, memory], -1)[..., 0] if layout == "gaps" else memory
    return memory.permute([order.index(dim) for dim in range(x.dim())]).detach()


def as_traced(graph, _guarded):
    """Runs the graph in ATen, and gives each result the strides that the kernels which use it would assume."""
    examples = [getattr(node, "meta", {}).get("val") for node in graph.graph.output_node().args[0]]

    def laid_out_like(result, example):
        if significant_strides(result) is None or not all(type(n) is int for n in (*example.shape, *example.stride())):
            return result
        return torch.empty_strided(example.shape, example.stride(), dtype=result.dtype, device=result.device)

    return lambda inputs: list(map(laid_out_like, graph(*inputs), examples))


def differences(op, args):
    rng, function = random.Random(args.seed), op.get_op()
    samples = [((one.input, *one.args), one.kwargs) for one in op.sample_inputs(args.device, torch.float32)]

    def has_layouts(sample):
        return any(len(significant_strides(leaf) or ()) > 1 and leaf.numel() < 20_000 for leaf in tree_leaves(sample))

    samples = list(filter(has_layouts, samples))
    calls = [
        tree_map_only(torch.Tensor, partial(laid_out, layout, rng), sample)
        for sample in rng.sample(samples, min(args.samples, len(samples)))
        for layout in LAYOUTS
    ]

    def call_each(calls):
        return [function(*positional, **keywords) for positional, keywords in calls]

    torch.compiler.reset()
    backend = partial(capture, compile_graph=as_traced, rewrite=lambda graph: None)
    wanted, traced = call_each(calls), torch.compile(call_each, backend=backend, fullgraph=True, dynamic=False)(calls)
    for call, *results in zip(calls, traced, wanted, strict=True):
        got, want = (list(map(significant_strides, tree_leaves(one))) for one in results)
        if got != want:
            operands = [(list(x.shape), x.stride()) for x in tree_leaves(call) if isinstance(x, torch.Tensor)]
            yield f"{got}, not {want}, for {operands}"


def main():
    parser = argparse.ArgumentParser("python -m tests.solder.sweeps.strides", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--samples", type=int, default=3, help="for each entry")
    parser.add_argument("--seed", type=int, default=0, help="picks the samples and layouts")
    parser.add_argument("--only", default=".*", metavar="REGEX", help="entries whose whole name matches")
    args, compared, wrong, skipped = parser.parse_args(), 0, 0, []
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    for name, op in database().items():
        if torch.float32 in op.supported_dtypes(args.device) and re.fullmatch(args.only, name):
            try:
                found = list(differences(op, args))
            except Exception as error:  # Eager refuses the layout, or Dynamo cannot trace the entry.
                skipped.append(f"{name} ({type(error).__name__})")
                continue
            compared, wrong = compared + 1, wrong + bool(found)
            if found:
                print(f"{name}, {len(found)} calls: {found[0]}"[:240], flush=True)
    print(f"Could not compare {', '.join(skipped)}.\n{wrong} of {compared} entries differ.")
    return int(wrong > 0 or not compared)


if __name__ == "__main__":
    sys.exit(main())
