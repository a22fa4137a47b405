"""Fused attention rounds differently from eager, so both are held against float64."""

import torch

import solder
from tests.solder.rungs import Evaluator, assert_same, compile_for_sm_90


def operands(queries, keys, head=32, batch=(2, 4), dtype=torch.bfloat16, device="cpu"):
    return [torch.randn(*batch, length, head, dtype=dtype, device=device) for length in (queries, keys, keys)]


def with_results(function, gradients):
    """The result and, if asked, its gradients by the first three arguments and by any other that wants one."""

    def results(*args):
        leaves = [x.requires_grad_() for n, x in enumerate(args) if gradients and (n < 3 or x.requires_grad)]
        output = function(*args)
        if not gradients:
            return [output]
        upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).bfloat16().to(output)
        return [output, *torch.autograd.grad(output, leaves, upstream)]

    return results


def explained(function, *args, gradients=False, arch="sm_90", **options):
    def step(*args):
        return torch.autograd.grad(function(*args).float().sin().sum(), args[:3])

    args = [x.requires_grad_(gradients) if n < 3 else x for n, x in enumerate(args)]
    return solder.explain(step if gradients else function, *args, arch=arch, options=options)


def check_attention(
    function, *args, rung, gradients=False, dynamic=False, then=(), slack=1.1, like_eager=False, **options
):
    """The error must not exceed eager's, but for the `slack` that a small sample needs. Returns the evaluator, if any.

    With `like_eager`, where float64 itself differs from eager, the results must instead be close to eager's.
    """
    evaluator = Evaluator(options=options, every_pass=False)
    settings = {"backend": "solder", "options": {**options, "target": "cpp" if rung == "cpp" else "triton"}}
    is_evaluated = rung in ("evaluator", "sm_90")
    compiled = torch.compile(
        function, fullgraph=True, dynamic=dynamic, **{"backend": evaluator} if is_evaluated else settings
    )

    def run(one, inputs, dtype=None):
        moved = (x.detach().to("cuda" if rung == "gpu" else "cpu", copy=True) for x in inputs)
        copies = [x.to(dtype) if dtype and x.is_floating_point() else x for x in moved]
        copies = [copy.requires_grad_(x.requires_grad) for copy, x in zip(copies, inputs, strict=True)]
        return with_results(one, gradients)(*copies)

    for inputs in (args, *then):
        got, eager = run(compiled, inputs), run(function, inputs)
        assert [x.dtype for x in got] == [x.dtype for x in eager] and got[0].stride() == eager[0].stride()
        if like_eager:
            assert_same(got, eager, "results and gradients", tolerance=0.06)
            continue
        for position, (ours, theirs, exact) in enumerate(
            zip(got, eager, run(function, inputs, torch.float64), strict=True)
        ):
            error, allowed = (ours - exact).norm(), (theirs - exact).norm()
            # Unfused, the roundings are eager's kind, and either may be the luckier.
            factor = slack * (2 if rung == "cpp" or ours.dtype == torch.float32 else 1)
            assert error.isfinite() and not error > factor * allowed, (
                f"result {position}: {error / allowed:.2f} times eager's error"
            )
    if rung == "sm_90":
        for kernel in evaluator.kernels:
            assert ".entry solder_" in compile_for_sm_90(kernel).asm["ptx"]
    return evaluator if is_evaluated else None
