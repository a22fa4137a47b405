"""`scaled_dot_product_attention` with a mask that is the same for all keys."""

import pytest
import torch
from torch.nn import functional

import solder
from solder.frontend import row_masks
from tests.solder.attention_checks import operands
from tests.solder.rungs import needs_gpu

CALLS = {
    "by position": lambda q, k, v, mask: functional.scaled_dot_product_attention(q, k, v, mask, 0.0, False),
    "by name": lambda q, k, v, mask: functional.scaled_dot_product_attention(
        query=q, key=k, value=v, attn_mask=mask, scale=0.3
    ),
}


def mask_of_rows(device):
    return (torch.arange(2 * 24, device=device) % 5 > 0).view(2, 1, 24, 1).expand(2, 1, 24, 40)


@pytest.mark.parametrize("rung", ["cpp", pytest.param("gpu", marks=needs_gpu)])
@pytest.mark.parametrize("call", CALLS)
def test_masked_rows_are_zero_and_have_no_gradient(call, rung, monkeypatch, tmp_path):
    if rung == "cpp":
        monkeypatch.setenv("SOLDER_CACHE_DIR", str(tmp_path))
        monkeypatch.setattr(row_masks, "_is_row_mask", lambda mask, key: True)
    torch.compiler.reset()
    compiled, results = torch.compile(CALLS[call], backend="solder", fullgraph=True), []
    inputs = [
        x.requires_grad_() for x in operands(24, 40, dtype=torch.float32, device="cuda" if rung == "gpu" else "cpu")
    ]
    for function in (compiled, CALLS[call]):
        output = function(*inputs, mask_of_rows(inputs[0].device))
        results.append([output, *torch.autograd.grad(output.sin().sum(), inputs)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    assert results[0][0].stride() == results[1][0].stride() and not results[0][0][0, :, 5].any()


@pytest.mark.parametrize(
    ("dropout", "contiguous", "is_taken_out"),
    [("kernel", False, True), ("aten", False, False), ("kernel", True, False)],
)
def test_only_such_a_mask_is_taken_out_and_only_if_the_draws_may_differ(dropout, contiguous, is_taken_out):
    def attend(q, k, v, mask):
        return functional.scaled_dot_product_attention(q, k, v, mask, 0.1)

    mask = mask_of_rows("meta").contiguous() if contiguous else mask_of_rows("meta")
    report = solder.explain(attend, *operands(24, 40, device="meta"), mask, arch="sm_90", options={"dropout": dropout})
    assert any("bitwise_not" in kernel.ops for kernel in report.kernels) == is_taken_out
