"""In the style of Triton's tutorials: `perf_report` around `do_bench`, reported as a rate."""

import torch
import triton
from liger_kernel.ops.rms_norm import LigerRMSNormFunction

HIDDEN = 8192


@triton.testing.perf_report(
    triton.testing.Benchmark(
        x_names=["rows"],
        x_vals=[8192, 16384],
        line_arg="provider",
        line_vals=["liger", "torch"],
        line_names=["Liger", "Torch"],
        ylabel="GB/s",
        plot_name="rms-norm",
        args={"dtype": torch.bfloat16},
    )
)
def benchmark(rows: int, provider: str, dtype: torch.dtype) -> tuple[float, ...]:
    x = torch.randn(rows, HIDDEN, device="cuda", dtype=dtype)
    weight = torch.randn(HIDDEN, device="cuda", dtype=dtype)
    quantiles = [0.5, 0.2, 0.8]
    if provider == "liger":
        times = triton.testing.do_bench(lambda: LigerRMSNormFunction.apply(x, weight, 1e-6), quantiles=quantiles)
    else:
        times = triton.testing.do_bench(lambda: torch.rms_norm(x, [HIDDEN], weight, 1e-6), quantiles=quantiles)
    print(f"time of {provider} forward {rows}: {times[0]}")
    return tuple(2e-6 * x.numel() * x.element_size() / ms for ms in times)


benchmark.run(print_data=True, save_path=".")
