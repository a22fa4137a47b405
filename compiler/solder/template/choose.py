"""Replaces each occurrence of a template by the best of its candidates: by their cost, or by timing them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple

import torch

from solder.errors import CompileError, blame, describe
from solder.ir.program import Kernel, Program, Step
from solder.options import Options
from solder.schedule.tile import tilings
from solder.target import Target
from solder.template.registry import ATEN, TILED, C, Candidate, P, Registry
from solder.tune import autotune, should_autotune

_MAX_TIMED = 8


class Implementation(NamedTuple):
    replacements: Mapping[Step, Sequence[Step]]
    timed: Sequence[Step]
    """What autotuning runs: the new steps with the epilogue that `fuse` will add. Empty if they cannot run alone."""


class Occurrence(ABC, Generic[P, C]):
    """A part of a program that a template can compute."""

    registry: Registry[P, C]
    option: str
    """The name of the option that says which candidates are allowed."""
    problem: P
    out_dtype: torch.dtype
    origins: tuple[str, ...]

    @abstractmethod
    def fault(self, candidate: Candidate[C]) -> str | None:
        """Why the candidate cannot be built, or None if it can."""

    @abstractmethod
    def cost(self, candidate: Candidate[C]) -> float:
        """Only the order of the candidates' costs counts."""

    @abstractmethod
    def implement(self, candidate: Candidate[C]) -> Implementation: ...


Occurrences = Sequence[Occurrence[Any, Any]]


def choose(program: Program, occurrences: Occurrences, target: Target, options: Options) -> Program:
    choices = [_implementations(one, options) for one in occurrences]
    winners = [0] * len(choices)
    if should_autotune(options, target):
        winners = autotune([[one.timed for one in choice] for choice in choices], program, target)
    chosen: dict[Step, Sequence[Step]] = {}
    for choice, winner in zip(choices, winners, strict=True):
        chosen |= choice[winner].replacements
    return replace(program, steps=tuple(new for step in program.steps for new in chosen.get(step, [step])))


def timed_kernels(program: Program, occurrences: Occurrences, target: Target, options: Options) -> list[Kernel]:
    """The template kernels among which autotuning would choose."""
    choices = (_implementations(one, options) for one in occurrences)
    steps = (step for choice in choices if len(choice) > 1 for one in choice for step in one.timed)
    return [tilings(step, program, target)[0] for step in steps if isinstance(step, Kernel) and step.template]


def _implementations(occurrence: Occurrence[P, C], options: Options) -> list[Implementation]:
    """The predicted best first. Without autotuning there is only that one."""
    best, *others = sorted(_candidates(occurrence, options), key=occurrence.cost)
    with blame(occurrence.origins):
        first = occurrence.implement(best)
        if not (options.tune and first.timed):
            return [first]
        shortlist = (item for rank, item in enumerate(others, 1) if rank < _MAX_TIMED or item.template != TILED)
        return [first, *(one for one in map(occurrence.implement, shortlist) if one.timed)]


def _candidates(occurrence: Occurrence[P, C], options: Options) -> list[Candidate[C]]:
    where, setting = describe(occurrence.origins), getattr(options, occurrence.option)
    with blame(occurrence.origins):
        proposed = occurrence.registry.candidates(occurrence.problem, occurrence.out_dtype)
    for item in proposed:
        if fault := occurrence.fault(item):
            raise CompileError(f"a heuristic offers {item.config} for {where}, but {fault}")
    allowed = [item for item in proposed if setting in ("auto", "template" if item.template == TILED else ATEN)]
    if not allowed:
        raise CompileError(f"{occurrence.option}={setting!r} leaves no candidate for {where}")
    return allowed
