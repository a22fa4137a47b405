"""With the option `debug`, writes out all that happened to a graph."""

import itertools
import pickle
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule

from solder.codegen.module import print_module
from solder.errors import CompileError
from solder.frontend.sizes import Sizes
from solder.ir.printer import format_program
from solder.ir.program import Program
from solder.target import Target

_MAIN = """
from pathlib import Path


def example(shape, strides, offset, dtype, device):
    \"\"\"Random floats, or zeros, which are in bounds if they are indices.\"\"\"
    elements = offset + 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides))
    memory = (torch.randn if dtype.is_floating_point else torch.zeros)(elements, device=device)
    return memory.to(dtype).as_strided(shape, strides, offset)


if __name__ == "__main__":
    inputs = [{inputs}
    ]{constants}
    for result in call(inputs):
        print((result.dtype, tuple(result.shape)) if isinstance(result, torch.Tensor) else result)
"""
_LOAD_CONSTANTS = '\n    inputs += torch.load(Path(__file__).with_name("constants.pt"), weights_only=False)'


class Dump:
    """A new folder for one graph. Each file is written as soon as it is known, so a failure leaves what led to it."""

    def __init__(self, root: str, graph: GraphModule) -> None:
        self.graph = graph
        try:
            Path(root).mkdir(parents=True, exist_ok=True)
            for number in itertools.count():
                self.folder = Path(root, f"graph{number}")
                with suppress(FileExistsError):
                    self.folder.mkdir()
                    break
        except OSError as error:
            raise CompileError(f"cannot write to the debug folder {root}: {error.strerror}") from None
        self._write("0-aten.txt", graph.print_readable(print_output=False))

    def record(self, stages: Iterable[tuple[str, Program]], target: Target, constants: Sequence[Any]) -> None:
        for number, (name, program) in enumerate(stages, 1):
            self._write(f"{number}-{name}.txt", format_program(program))
        self._write("refusals.txt", "".join(f"{reason}\n" for reason in program.refusals))
        self._write("fallbacks.txt", "".join(f"{name}\n" for name in program.fallbacks))
        examples = (node.meta.get("val") for node in self.graph.graph.find_nodes(op="placeholder"))
        main = _MAIN.format(
            inputs="".join(f"\n        {_stand_in(example)}," for example in examples),
            constants=self._save(constants) if constants else "",
        )
        self._write("module.py", print_module(program, target) + main)

    def _save(self, constants: Sequence[Any]) -> str:
        """Returns the line of `module.py` that loads them."""
        try:
            torch.save(list(constants), self.folder / "constants.pt")
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
            message = f"the graph has a constant that could not be saved: {error}"
            return f"\n    raise SystemExit({message!r})"
        return _LOAD_CONSTANTS

    def _write(self, name: str, text: str) -> None:
        (self.folder / name).write_text(text, encoding="utf-8")


def _stand_in(example: Any) -> str:
    if isinstance(example, torch.Tensor) and example.layout == torch.strided:
        shape, strides = (list(map(Sizes.hint, sizes)) for sizes in (example.shape, example.stride()))
        offset = Sizes.hint(example.storage_offset())
        return f"example({shape}, {strides}, {offset}, {example.dtype}, '{example.device}')"
    if isinstance(example, torch.SymInt | int):
        return str(Sizes.hint(example))
    return repr(example.node.hint) if isinstance(example, torch.SymFloat | torch.SymBool) else "None"
