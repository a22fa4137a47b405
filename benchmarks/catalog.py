"""The cases as plain data, for tests and scripts that do without asv."""

from kernelwatch.measure import Case

from . import index0_loads, masked_loads, matmul_templates, models, reductions

CASES: list[Case] = [
    declared.case
    for suite in (matmul_templates, masked_loads, index0_loads, reductions, models)
    for name, declared in vars(suite).items()
    if name.startswith("track_")
]

PROGRAMS = [case for case in CASES if "solder" in case.contenders]
"""The torch programs, without the hand-written Triton kernels."""
