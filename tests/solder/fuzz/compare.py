"""Runs a program compiled and eagerly, and says whose fault any difference is."""

import enum
import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import torch

from solder import pipeline
from tests.solder.fuzz.edges import MARKS, REFUSALS
from tests.solder.fuzz.exactness import REJECTIONS, is_exact
from tests.solder.fuzz.generate import generate
from tests.solder.fuzz.observe import observe
from tests.solder.fuzz.program import inputs_source, tensors

RUNGS = ["cpp", "gpu", "interpreter", "evaluator"]


class Verdict(enum.Enum):
    MATCH = "match"
    MISMATCH = "mismatch"
    TORCH_FAULT = "torch's own fault"
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    kind: str = ""
    """What shrinking must preserve."""
    detail: str = ""
    fallbacks: tuple = ()


def device_of(rung):
    return "cuda" if rung == "gpu" else "cpu"


def options_of(program, rung):
    return {"target": "cpp" if rung == "cpp" else "triton", "matmul": program.matmul}


def compare_seed(seed, rung):
    return compare(generate(seed), rung)


def compare_if_exact(program, rung, backend=None):
    """For programs that were edited, and so may have lost the guarantees of `generate`."""
    if all(is_exact(program, inputs) for inputs in program.calls):
        return compare(program, rung, backend)
    return Outcome(Verdict.NOT_RUN, detail="eager rejects it, or its result is not exact")


def compare(program, rung, backend=None):
    """`backend` takes the place of solder."""
    device, wanted = device_of(rung), []
    with warnings.catch_warnings(action="ignore"):
        for inputs in program.calls:
            arguments = tensors(inputs, device)
            try:
                wanted.append(observe(program.function(), arguments))
            except REJECTIONS as error:
                raise_if_broken(device)
                if REFUSALS.search(str(error)) and not wanted:
                    return compare_refusal(program, rung, error)
                return Outcome(Verdict.NOT_RUN, detail=f"eager rejects it: {first_line(error)}")
        with solder_on(rung, program) as (settings, fallbacks):
            ours = differences(program, device, wanted, {"backend": backend} if backend else settings)
        if not ours:
            return Outcome(Verdict.MATCH, fallbacks=tuple(fallbacks))
        torchs = differences(program, device, wanted, {"backend": "aot_eager"})
    own = [place for place in ours if place not in torchs or is_ours_to_mend(program, place[1])]
    call, kind, position = place = (own or list(ours))[0]
    detail = f"call {call}, {kind}{'' if position is None else f' {position}'}: {ours[place]}"
    return Outcome(Verdict.MISMATCH if own else Verdict.TORCH_FAULT, kind, detail, tuple(fallbacks))


@contextmanager
def solder_on(rung, program):
    """Arguments for `torch.compile`, and a list that fills with the operations that lowering leaves to ATen."""
    settings, fallbacks = {"backend": "solder", "options": options_of(program, rung)}, []
    if rung == "evaluator":
        from tests.solder import rungs  # Importing it looks for GPUs, which must not happen before a fork.

        settings = {"backend": rungs.Evaluator(options={"matmul": program.matmul})}
    lower = pipeline.lower

    def recording(*args, **kwargs):
        lowered = lower(*args, **kwargs)
        fallbacks.extend(lowered[0].fallbacks)
        return lowered

    budget = torch._functorch.config.patch(activation_memory_budget=program.budget)
    with mock.patch.object(pipeline, "lower", recording), budget:
        yield settings, fallbacks


def differences(program, device, wanted, settings):
    """A description for each (call, kind, position) that differs from eager."""
    torch.compiler.reset()
    compiled = torch.compile(program.function(), fullgraph=True, dynamic=program.dynamic, **settings)
    found = {}
    for call, (inputs, want) in enumerate(zip(program.calls, wanted, strict=True)):
        arguments = tensors(inputs, device)
        try:
            got = observe(compiled, arguments)
        except Exception as error:
            raise_if_broken(device)
            cause = getattr(error, "inner_exception", error)
            return found | {(call, type(cause).__name__, None): first_line(cause)}
        for place in want:
            if text := difference(got.get(place), want[place]):
                found[call, *place] = text
    return found


def is_ours_to_mend(program, kind):
    """Whether a fault counts though `aot_eager` has it too."""
    return kind in ("strides", "gradient") or (kind in ("values", "storage of input") and is_marked(program))


def is_marked(program):
    return MARKS.search(program.source + inputs_source(program.inputs))


def compare_refusal(program, rung, error):
    with solder_on(rung, program) as (settings, fallbacks):
        torch.compiler.reset()
        try:
            compiled = torch.compile(program.function(), fullgraph=True, dynamic=program.dynamic, **settings)
            compiled(*tensors(program.inputs, device_of(rung)))
        except Exception:
            return Outcome(Verdict.MATCH, fallbacks=tuple(fallbacks))
    return Outcome(Verdict.MISMATCH, "no error", f"eager raises {first_line(error)}", tuple(fallbacks))


def difference(got, want):
    if not (isinstance(got, torch.Tensor) and isinstance(want, torch.Tensor)):
        return None if got == want else f"{got}, but eager gives {want}"
    if (got.dtype, got.shape, got.device) != (want.dtype, want.shape, want.device):
        return f"{got.type()}{list(got.shape)}, but eager gives {want.type()}{list(want.shape)}"
    got, want = got.cpu(), want.cpu()
    wrong = ((got != want) & ~(got.isnan() & want.isnan())).nonzero()
    if not len(wrong):
        return None
    at = tuple(wrong[0].tolist())
    return (
        f"{len(wrong)} of {want.numel()} differ; at {list(at)} is {got[at].item()}, but eager gives {want[at].item()}"
    )


def raise_if_broken(device):
    """After a failed assertion on the GPU every call fails, so the process has to end."""
    if device == "cuda":
        torch.cuda.synchronize()


def first_line(error):
    return str(error).strip().partition("\n")[0][:300]
