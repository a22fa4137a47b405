"""Runs as each Python of a gate starts, so that a benchmark's child processes get its side's code too, and prove it.

A child's start-up may be what is timed, so nothing is imported here that Python has not loaded already.
"""

import atexit
import os
import sys

_REPORTS = "KERNELWATCH_CHILDREN"
_PACKAGES = os.environ.get("KERNELWATCH_PACKAGES", "").split()


class _PatchOnImport:
    """Waits for a module to be imported, which most children never do. Only then is its patch imported."""

    def __init__(self, name: str, home: str, patch: str) -> None:
        self._name, self._home, self._patch = name, home, patch

    def find_spec(self, name: str, *_: object) -> object:
        if name != self._name:
            return None
        sys.meta_path.remove(self)  # type: ignore[arg-type]
        from kernelwatch.portable.hooks import spec_with_hook

        return spec_with_hook(name, getattr(__import__(self._home, fromlist=[self._patch]), self._patch))


def _patch_on_import(name: str, home: str, patch: str) -> None:
    sys.meta_path.insert(0, _PatchOnImport(name, f"kernelwatch.portable.{home}", patch))  # type: ignore[arg-type]


class _ReportPackages:
    """Tells at once where the project's code is found, as a child that is killed says nothing at its end."""

    def find_spec(self, name: str, path: object, *_: object) -> None:
        if path is None and name in _PACKAGES:
            spec = sys.modules["_frozen_importlib_external"].PathFinder.find_spec(name)
            _write({name: spec and spec.has_location and spec.origin})


class _AheadOfEditableInstalls:
    """scikit-build-core and meson-python put a finder before the import path, which leads to the working tree."""

    def find_spec(self, name: str, path: object, *_: object) -> object:
        if name.partition(".")[0] not in _PACKAGES:
            return None
        _ReportPackages().find_spec(name, path)
        return sys.modules["_frozen_importlib_external"].PathFinder.find_spec(name, path)


def _report() -> None:
    _write({name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())})


def _write(files: "dict[str, object]") -> None:
    """For the worker, which checks them once the timing is over."""
    text = "".join(f"{name}\0{os.path.abspath(file)}\0" for name, file in files.items() if isinstance(file, str))
    if os.path.isdir(folder := os.environ.get(_REPORTS, "")):
        with open(os.path.join(folder, f"{os.getpid()}.modules"), "ab") as report:
            report.write(os.fsencode(text))


def _run_the_environments_own() -> None:
    """The environment may have a `sitecustomize` of its own, which this file hides."""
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
    place = sys.meta_path.index(sys.modules["_frozen_importlib_external"].PathFinder)
    if _REPORTS in os.environ:
        # Just before the finder of files, so that it is not asked of a built-in module.
        sys.meta_path.insert(place, _ReportPackages())
    if any("editable" in type(finder).__module__ for finder in sys.meta_path[:place]):
        sys.meta_path.insert(0, _AheadOfEditableInstalls())  # type: ignore[arg-type]
    _patch_on_import("torch.cuda", "device_count", "patch_device_count")
    if "KERNELWATCH_TIMINGS" in os.environ:
        __import__("kernelwatch.worker.live.hooks", fromlist=["install"]).install()
    if "subprocess" in sys.modules:
        from kernelwatch.portable.children import patch_subprocess

        patch_subprocess(sys.modules["subprocess"])
    else:
        _patch_on_import("subprocess", "children", "patch_subprocess")
