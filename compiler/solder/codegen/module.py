"""Prints a whole program as a Python module: its kernels, and a straight-line `call` that launches them."""

import hashlib
import keyword
import math
from collections import Counter
from typing import Any

import torch

from solder.codegen.combo import ComboLaunch
from solder.codegen.cpp import print_cpp, print_entry
from solder.codegen.emitter import kernel_name, parameters, tma_descriptors
from solder.codegen.launch import grid_size, triton_arguments
from solder.errors import blame
from solder.frontend.torch_private import OpOverload, overload_name
from solder.ir.index import Index
from solder.ir.memory import Buffer, View
from solder.ir.printer import format_index, format_mask
from solder.ir.program import Allocate, Call, Combo, Handle, Kernel, Program, Release, Step, Variable, variables_in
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
        self.expected: dict[str, None] = {}
        """The Triton kernels that run at the traced sizes, and so are compiled ahead of their first launch."""
        self.on_gpu = target.device.type == "cuda"
        self.cpp: list[str] = []
        self.addressed: set[Buffer] = set()
        """The buffers whose addresses have a name."""
        self.devices: dict[torch.device, str] = {}

    def source(self, program: Program) -> str:
        # The body comes first, because printing it collects the kernels and devices that the head defines.
        body = self._body(program)
        launches = len(program.launches) + len(program.fallbacks)
        lines = [*self._head(), f"launches = {launches}", "", "", "def call(args):", *(f"    {line}" for line in body)]
        return "\n".join(lines) + "\n"

    def _head(self) -> list[str]:
        lines = [
            "import torch",
            "from solder.errors import OutOfBounds",
            "from solder.frontend.torch_private import current_device, empty_on_cpu, empty_on_gpu, reinterpret",
            "from solder.runtime import tensors",
        ]
        if self.cpp:
            source = "\n".join(self.cpp)
            lines += ["from solder.runtime.cpp import Library", "", f"library = Library('''\n{source}''')"]
        elif self.kernels and self.on_gpu:
            lines.append("from solder.runtime.combo import ComboKernel")
            lines += ["from solder.runtime.triton import TritonKernel, compile_ahead", ""]
        elif self.kernels:
            lines.append("from solder.runtime.interpreter import InterpretedCombo as ComboKernel")
            lines += ["from solder.runtime.interpreter import InterpretedKernel as TritonKernel", ""]
        lines += [f"{name} = {definition}" for definition, name in self.kernels.items()]
        if self.expected and self.on_gpu:
            lines.append(f"compile_ahead([{', '.join(self.expected)}])")
        return lines + [f"{name} = torch.device({str(device)!r})" for device, name in self.devices.items()]

    def _body(self, program: Program) -> list[str]:
        steps = [line for step in program.steps for line in self._step(step)]
        lines = []
        if self.on_gpu:
            gpu = self.target.device.index
            lines += [f"if current_device() != {gpu}:", f"    with torch.cuda.device({gpu}): return call(args)"]
        lines += [f"[{', '.join(variable.name for variable in program.inputs)}] = args", "args.clear()"]
        if self.cpp:
            lines.append("threads = torch.get_num_threads()")
        returned = Counter(item.buffer for item in program.outputs if isinstance(item, View))
        results = variables_in(program.outputs[: len(program.outputs) - program.saved])
        shared = {*program.inputs, *(buffer for buffer, count in returned.items() if count > 1 and buffer in results)}
        outputs = " ".join(f"{self._output(item, shared)}," for item in program.outputs)
        return [*lines, *steps, f"return ({outputs})"]

    def _output(self, item: Any, shared: set[Variable]) -> str:
        # Views of one memory must share a version counter, by which autograd sees that a saved tensor has changed.
        if isinstance(item, View) and not shared.isdisjoint((item.buffer, item.buffer.root)):
            return self._view(item, "tensors.view")
        return self._argument(item)

    def _step(self, step: Step) -> list[str]:
        match step:
            case Kernel():
                with blame(step.origins):
                    return self._launch_cpp(step) if self.target.language == "cpp" else [self._launch_triton(step)]
            case Combo():
                with blame(step.origins):
                    return self._launch_combo(step)
            case Allocate(buffer):
                layout = f"{self._argument(buffer.shape)}, {self._argument(buffer.strides)}"
                allocate = "empty_on_gpu" if buffer.device.type == "cuda" else "empty_on_cpu"
                return [f"{buffer.name} = {allocate}({layout}, {buffer.dtype})"]
            case Release():
                return [f"del {', '.join(variable.name for variable in step.reads)}"]
        assert isinstance(step, Call)
        self.addressed.clear()  # A call may move a tensor's memory.
        arguments = [self._argument(item) for item in step.args]
        arguments += [f"{key}={self._argument(item)}" for key, item in step.kwargs.items()]
        call = f"{_function(step.function)}({', '.join(arguments)})"
        return [f"{step.result.name} = {call}" if step.result else call]

    def _define(self, kind: str, source: str, **arguments: Any) -> str:
        settings = ", ".join(f"{key}={item!r}" for key, item in arguments.items())
        return self.kernels.setdefault(f"{kind}({settings}, source='''\n{source}''')", f"kernel{len(self.kernels)}")

    def _launch_combo(self, combo: Combo) -> list[str]:
        """At sizes for which a part needs another variant, each part is launched alone."""
        launch = ComboLaunch(combo)
        name = self._define("ComboKernel", **launch.arguments(self.target))
        self.expected[name] = None
        together = f"{name}{self._argument(launch.passed())}"
        conditions = dict.fromkeys(format_mask(part.dispatch.condition) for part in combo.parts if part.dispatch)
        if not conditions:
            return [together]
        alone = [f"    {self._launch_triton(part, reached=False)}" for part in combo.parts]
        return [f"if {' and '.join(conditions)}:", f"    {together}", "else:", *alone]

    def _launch_triton(self, kernel: Kernel, reached: bool = True) -> str:
        """`reached` is false if the traced sizes select an earlier variant of the kernel."""
        name = self._define("TritonKernel", **triton_arguments(kernel, self.target))
        passed = [format_index(grid_size(kernel)), *(item.name for item in parameters(kernel))]
        for view in (access.view for access in tma_descriptors(kernel)):
            passed.append(self._argument((view.buffer.whole, view.offset, view.shape, view.strides)))
        launch = f"{name}({', '.join(passed)})"
        selected = not kernel.dispatch or all(index.hint >= 0 for index in kernel.dispatch.condition.conditions)
        if reached and selected:
            self.expected[name] = None
        if kernel.dispatch:
            otherwise = self._launch_triton(kernel.dispatch.otherwise, reached and not selected)
            return f"{launch} if {format_mask(kernel.dispatch.condition)} else {otherwise}"
        return launch

    def _launch_cpp(self, kernel: Kernel) -> list[str]:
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
        return [*lookups, launch]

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
            case (only,):
                return f"({self._argument(only)},)"
            case tuple():
                return f"({', '.join(map(self._argument, argument))})"
            case float() if not math.isfinite(argument):
                return f"float('{argument}')"
            case torch.device():
                return self.devices.setdefault(argument, f"device{len(self.devices)}")
        return repr(argument)


def _function(function: Any) -> str:
    if isinstance(function, Handle):
        return function.name
    if isinstance(function, OpOverload):
        path = "torch.ops"
        for part in (function.namespace, function.overloadpacket.__name__, overload_name(function)):
            # An overload may be called `from`.
            path = f"getattr({path}, {part!r})" if keyword.iskeyword(part) else f"{path}.{part}"
        return _BINDINGS.get(function, path)
    return f"tensors.{function.__name__}" if function.__module__ == tensors.__name__ else str(function.__name__)
