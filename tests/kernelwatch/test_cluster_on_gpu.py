"""`--ray local` with this machine's real GPUs."""

import pytest
import torch

import kernelwatch

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")]

PACKAGE = """
    import torch, triton, triton.language as tl

    @triton.jit
    def double_kernel(x, y, blocks, BLOCK: tl.constexpr):
        at = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + at, 2 * tl.load(x + at))

    def double(x):
        y, blocks = torch.empty_like(x), x.numel() // 4096
        double_kernel[(round(blocks * {work}),)](x, y, blocks, 4096)
        return y
"""
SCRIPT = """
    import torch, toy
    from triton.testing import do_bench

    x = torch.randn(1 << 26, device="cuda")
    do_bench(lambda: toy.double(x))
"""
RUN = "--ray", "local", "--", "python", "bench.py"


def test_a_slowdown_is_gated_and_recorded(bare_toy):
    toy = bare_toy
    del toy.env["CUDA_VISIBLE_DEVICES"]
    toy.write("bench.py", SCRIPT)
    toy.commit()
    toy.write("src/toy/__init__.py", PACKAGE.format(work=1))
    toy.commit()
    toy.write("src/toy/__init__.py", PACKAGE.format(work=1.5))

    done = toy.run("kernelwatch", "gate", "HEAD", "--counter-budget", "0", *RUN)
    assert done.returncode == 1, done.stderr
    verdict = toy.verdict()
    assert verdict.rows["bench.double"]["ratio"] == pytest.approx(1.5, rel=0.15)
    assert verdict.context["machine"]["gpu"] != "none"

    toy.commit()
    done = toy.run("kernelwatch", "record", "HEAD~2..HEAD", "--replicates", "1", *RUN)
    assert done.returncode == 0, done.stderr
    table = kernelwatch.load(toy.root / ".asv/results")
    before, after = table.loc[table["benchmark"] == "bench.double", "value"]
    assert after / before == pytest.approx(1.5, rel=0.15) and table["machine"].nunique() == 1
