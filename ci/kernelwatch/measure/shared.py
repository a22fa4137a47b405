"""Guards the check against an argument that the function and its reference would both update."""

from torch import Tensor

from kernelwatch.measure.fingerprint.checksum import checksum
from kernelwatch.measure.tensors import address, tensors_in
from kernelwatch.measure.workload import Workload


class SharedByCopies(Exception):
    """An object that held no tensor was passed to every call, and now holds some."""


class SharedTensors:
    """The tensors of an object that `inputs` returns every time, and that the reference and the function both get."""

    def __init__(self, workload: Workload, allowed: bool) -> None:
        self._inputs = workload.inputs
        self._tensors: dict[str, Tensor] = {}
        if not (allowed or workload.inputs.can_be_copied):
            again, scratch = set(map(address, tensors_in(workload.inputs.copy()))), workload.scratch
            self._tensors = {
                name: one for name, one in workload.before.items() if address(one) in again and name not in scratch
            }
        self._sums = self._checksums()

    def require_unchanged(self) -> None:
        if self._inputs.has_gained_tensors:
            raise SharedByCopies
        if changed := [name for name, total in self._checksums().items() if total != self._sums[name]]:
            raise ValueError(
                f"{changed[0]} is updated, but inputs returns the same one each time, so the update can be neither "
                "checked nor undone; make it anew in inputs, or declare it as scratch"
            )

    def _checksums(self) -> dict[str, str]:
        return {name: checksum((tensor,)) for name, tensor in self._tensors.items()}
