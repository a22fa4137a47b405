"""The gate's verdicts on steps in the history, which CI stores beside the results."""

from collections.abc import Callable, Iterator
from pathlib import Path

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.verdict import Verdict, read_verdict
from kernelwatch.results.vetting import vetted

CONFIRMATIONS = "confirmations"
# Not `.json`, which would be read as a result.
VERDICT_SUFFIX = ".verdict"


def stored_verdicts(results: Path, warn: Callable[[str], None]) -> Iterator[Verdict]:
    for path in sorted((results / CONFIRMATIONS).glob(f"*{VERDICT_SUFFIX}")):
        try:
            yield vetted(read_verdict(path))
        except KernelwatchError as error:
            warn(str(error))
