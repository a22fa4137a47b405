"""Runs as each Python of a gate starts, so that a benchmark's child processes get its side's code too, and prove it.

A child's start-up may be what is timed, so nothing is imported here that Python has not loaded already.
"""

import atexit
import os
import sys

_REPORTS = "KERNELWATCH_CHILDREN"


class _PatchSubprocess:
    """Waits for `subprocess` to be imported, which most children never do."""

    def find_spec(self, name: str, *_: object) -> object:
        if name != "subprocess":
            return None
        sys.meta_path.remove(self)  # type: ignore[arg-type]
        from kernelwatch.portable.children import patch_subprocess
        from kernelwatch.portable.hooks import spec_with_hook

        return spec_with_hook(name, patch_subprocess)


def _report() -> None:
    """Leave the files of this process's modules for the worker, which checks them once the timing is over."""
    files = ((name, getattr(module, "__dict__", {}).get("__file__")) for name, module in list(sys.modules.items()))
    text = "".join(f"{name}\0{os.path.abspath(file)}\0" for name, file in files if isinstance(file, str))
    if os.path.isdir(folder := os.environ.get(_REPORTS, "")):
        with open(os.path.join(folder, f"{os.getpid()}.modules"), "ab") as report:
            report.write(os.fsencode(text))


def _run_the_environments_own() -> None:
    """This file hides it."""
    this = sys.modules.pop("sitecustomize")
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    try:
        __import__("sitecustomize")
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.path.insert(0, os.path.dirname(__file__))
        sys.modules.setdefault("sitecustomize", this)


if __name__ == "sitecustomize":
    atexit.register(_report)
    _run_the_environments_own()
    if "subprocess" in sys.modules:
        from kernelwatch.portable.children import patch_subprocess

        patch_subprocess(sys.modules["subprocess"])
    else:
        sys.meta_path.insert(0, _PatchSubprocess())  # type: ignore[arg-type]
