"""The fingerprint that a benchmark's `preview` gives, with no GPU."""

import hashlib
import math

from kernelwatch.fingerprint import Fingerprint, Kernel, Launch
from kernelwatch.measure.case import Case, Generated
from kernelwatch.measure.fingerprint.loaded import describe_compiled


def previewed_fingerprint(case: Case, contender: str | None, arch: str) -> Fingerprint | None:
    foreseen = case.preview(case, contender, arch) if case.preview else None
    return None if foreseen is None else Fingerprint(tuple(map(_launch, foreseen)))


def _launch(generated: Generated) -> Launch:
    name, source, compiled = generated.name, generated.source, generated.compiled
    grid = tuple(math.ceil(size) for size in generated.grid)  # A preview may have divided with `/`.
    if compiled is not None:
        block = (32 * compiled.metadata.num_warps,)
        return Launch(describe_compiled(compiled, source), grid, block, compiled.metadata.shared)
    if source:
        return Launch(Kernel(name, "cpp", hashlib.sha256(source.encode()).hexdigest()[:32], source), grid)
    return Launch(Kernel(name, "library"), grid)
