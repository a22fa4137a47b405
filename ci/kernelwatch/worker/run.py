"""`python -P -m kernelwatch.worker.run SCRIPT ARGUMENTS...`, by which the asv plugin runs asv's benchmark script.

A benchmark then fails unless it has used the code of the commit being measured.
"""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from kernelwatch.portable.children import REPORTS_VARIABLE, report_scripts
from kernelwatch.portable.origin import prove_origin
from kernelwatch.worker.runner_internals import wrap_steps


def _proving(step: Callable[[Sequence[str]], None]) -> Callable[[Sequence[str]], None]:
    def run_and_prove(arguments: Sequence[str]) -> None:
        # What a benchmark that failed has left must not count against this one.
        for report in Path(os.environ[REPORTS_VARIABLE]).iterdir():
            report.unlink()
        report_scripts()
        step(arguments)
        prove_origin()

    return run_and_prove


if __name__ == "__main__":
    wrap_steps(_proving)
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
