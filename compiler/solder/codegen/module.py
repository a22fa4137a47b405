"""Prints a whole program as a Python module: its kernels, and a straight-line `call` that launches them."""

from __future__ import annotations

import hashlib
import keyword
import math
from typing import Any

import torch

from solder.codegen.cpp import print_cpp, print_entry
from solder.codegen.emitter import boxes, kernel_name, parameters
from solder.codegen.launch import programs, triton_arguments
from solder.errors import blame
from solder.frontend.torch_private import OpOverload
from solder.ir.index import Index
from solder.ir.memory import Buffer, View
from solder.ir.printer import format_index, format_mask
from solder.ir.program import Allocate, Call, Handle, Kernel, Program, Release, Step
from solder.runtime import tensors
from solder.target import Target

_aten = torch.ops.aten
# The same operations through bindings that parse their arguments in a fraction of the time.
_BINDINGS = {
    **{getattr(_aten, name).out: f"torch.{name}" for name in ("mm", "addmm", "bmm", "baddbmm")},
    _aten.convolution.default: "torch.convolution",
}


def print_module(program: Program, target: Target) -> str:
    return _ModulePrinter(target).source(program)


def cpp_symbol(kernel: Kernel) -> str:
    return f"{kernel_name(kernel)}_{hashlib.sha256(print_cpp(kernel, '').encode()).hexdigest()[:8]}"


class _ModulePrinter:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.kernels: dict[str, str] = {}
        """Names by definition, so that equal kernels are built once."""
        self.likely: dict[str, None] = {}
        """The Triton kernels that the traced sizes launch."""
        self.cpp: list[str] = []
        self.addressed: set[Buffer] = set()
        """The buffers whose addresses have a name."""
        self.devices: dict[torch.device, str] = {}

    def source(self, program: Program) -> str:
        body = [f"[{', '.join(variable.name for variable in program.inputs)}] = args", "args.clear()"]
        steps = [self._step(step) for step in program.steps] + [f"return {self._outputs(program)}"]
        if self.target.device.type == "cuda":
            card = self.target.device.index
            body.insert(0, f"if current_device() != {card}:\n        with torch.cuda.device({card}): return call(args)")
        head = [
            "import torch",
            "from solder.errors import OutOfBounds",
            "from solder.frontend.torch_private import current_device, empty_on_cpu, empty_on_gpu, reinterpret",
            "from solder.runtime import tensors",
        ]
        if self.cpp:
            head += [
                "from solder.runtime.cpp import Library",
                "",
                "library = Library('''\n" + "\n".join(self.cpp) + "''')",
            ]
            body.append("threads = torch.get_num_threads()")
        elif self.kernels and self.target.device.type == "cuda":
            head += ["from solder.runtime.triton import TritonKernel, compile_ahead", ""]
        elif self.kernels:
            head += ["from solder.runtime.interpreter import InterpretedKernel as TritonKernel", ""]
        head += [f"{name} = {definition}" for definition, name in self.kernels.items()]
        if self.likely and self.target.device.type == "cuda":
            head.append(f"compile_ahead([{', '.join(self.likely)}])")
        head += [f"{name} = torch.device({str(device)!r})" for device, name in self.devices.items()]
        launches = len(program.kernels) + len(program.fallbacks)
        return (
            "\n".join(
                [*head, f"launches = {launches}", "", "", "def call(args):", *(f"    {line}" for line in body + steps)]
            )
            + "\n"
        )

    def _outputs(self, program: Program) -> str:
        """A view of an input shares its count of updates, by which autograd sees that what it saved has changed."""
        inputs = set(program.inputs)

        def output(item: Any) -> str:
            shares = isinstance(item, View) and item.buffer.root in inputs
            return self._view(item, "tensors.view") if shares else self._argument(item)

        return f"({''.join(f'{output(item)}, ' for item in program.outputs).rstrip()})"

    def _step(self, step: Step) -> str:
        match step:
            case Kernel():
                with blame(step.origins):
                    return self._launch_cpp(step) if self.target.language == "cpp" else self._launch_triton(step)
            case Allocate(buffer):
                layout = f"{self._argument(buffer.shape)}, {self._argument(buffer.strides)}"
                place = "gpu" if buffer.device.type == "cuda" else "cpu"
                return f"{buffer.name} = empty_on_{place}({layout}, {buffer.dtype})"
            case Release():
                return f"del {', '.join(variable.name for variable in step.reads)}"
        assert isinstance(step, Call)
        self.addressed.clear()  # A call may move a tensor's memory.
        arguments = [
            *map(self._argument, step.args),
            *(f"{key}={self._argument(item)}" for key, item in step.kwargs.items()),
        ]
        return f"{f'{step.result.name} = ' if step.result else ''}{_function(step.function)}({', '.join(arguments)})"

    def _launch_triton(self, kernel: Kernel, likely: bool = True) -> str:
        arguments = triton_arguments(kernel, self.target)
        source = arguments.pop("source")
        definition = (
            f"TritonKernel({', '.join(f'{key}={item!r}' for key, item in arguments.items())}, source='''\n{source}''')"
        )
        name = self.kernels.setdefault(definition, f"kernel{len(self.kernels)}")
        views = (access.view for access in boxes(kernel))
        boxed = (self._argument((view.buffer.whole, view.offset, view.shape, view.strides)) for view in views)
        passed = [format_index(programs(kernel)), *(item.name for item in parameters(kernel)), *boxed]
        launch = f"{name}({', '.join(passed)})"
        fits = not kernel.limit or all(condition.hint >= 0 for condition in kernel.limit[0].conditions)
        if likely and fits:
            self.likely[name] = None
        if kernel.limit:
            other = self._launch_triton(kernel.limit[1], likely and not fits)
            return f"{launch} if {format_mask(kernel.limit[0])} else {other}"
        return launch

    def _launch_cpp(self, kernel: Kernel) -> str:
        buffers = [item for item in parameters(kernel) if isinstance(item, Buffer)]
        sizes = [item.name for item in parameters(kernel) if not isinstance(item, Buffer)]
        arguments = [*(f"{buffer.name}_at" for buffer in buffers), *sizes, "threads"]
        symbol = cpp_symbol(kernel)
        definition = f"library.kernel({symbol!r}, {len(buffers)}, {len(sizes)})"
        if definition not in self.kernels:
            self.kernels[definition] = f"kernel{len(self.kernels)}"
            self.cpp.append(print_cpp(kernel, symbol) + print_entry(symbol, len(arguments)))
        launch = f"{self.kernels[definition]}({', '.join(arguments)})"
        if kernel.checks:
            (check,) = kernel.checks
            launch = f"if {launch}: raise {check.error.__name__}({check.message!r})"
        lookups = [f"{buffer.name}_at = {buffer.name}.data_ptr()" for buffer in buffers if buffer not in self.addressed]
        self.addressed.update(buffers)
        return "\n    ".join([*lookups, launch])

    def _view(self, view: View, function: str) -> str:
        if view is view.buffer.whole:
            return view.buffer.name
        layout = ", ".join(map(self._argument, (view.shape, view.strides, view.offset)))
        return f"{function}({view.buffer.name}, {layout})"

    def _argument(self, argument: Any) -> str:
        match argument:
            case View():
                return self._view(argument, "reinterpret")
            case Index():
                return format_index(argument)
            case Handle():
                return argument.name
            case list():
                return f"[{', '.join(map(self._argument, argument))}]"
            case tuple():
                return f"({', '.join(map(self._argument, argument))}{',' * (len(argument) == 1)})"
            case float() if not math.isfinite(argument):
                return f"float('{argument}')"
            case torch.device():
                return self.devices.setdefault(argument, f"device{len(self.devices)}")
        return repr(argument)


def _function(function: Any) -> str:
    if isinstance(function, Handle):
        return function.name
    if isinstance(function, OpOverload) and function in _BINDINGS:
        return _BINDINGS[function]
    if isinstance(function, OpOverload):
        path = "torch.ops"
        for part in str(function).split("."):  # An overload may be called `from`.
            path = f"getattr({path}, {part!r})" if keyword.iskeyword(part) else f"{path}.{part}"
        return path
    return f"{'tensors.' * (function.__module__ == tensors.__name__)}{function.__name__}"
