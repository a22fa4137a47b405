"""The cases as plain data, for tests and scripts that do without asv."""

from dataclasses import replace

from kernelwatch.measure import Case
from kernelwatch.measure.sweep import combinations

from . import (
    attention,
    convolutions,
    index0_loads,
    masked_loads,
    matmul_templates,
    models,
    quantised_matmuls,
    reductions,
)

_SUITES = matmul_templates, quantised_matmuls, masked_loads, index0_loads, reductions, attention, convolutions, models
DECLARED: list[Case] = [
    declared.case for suite in _SUITES for name, declared in vars(suite).items() if name.startswith("track_")
]


def _variants(case: Case) -> list[Case]:
    """One for each combination of its own parameters, with both passes if it has passes."""
    unswept = combinations(replace(case, contenders={}, passes=()))
    names = ((one.case, "".join(f"-{value}" for value in one.values.values())) for one in unswept)
    return [
        replace(one, name=one.name + values, contenders=case.contenders, passes=case.passes[-1:])
        for one, values in names
    ]


CASES = [variant for case in DECLARED for variant in _variants(case)]
PROGRAMS = [case for case in CASES if "solder" in case.contenders]
"""The torch programs, without the hand-written Triton kernels."""
