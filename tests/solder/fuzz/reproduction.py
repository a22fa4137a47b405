"""A script that shows a program's failure without the fuzzer."""

import inspect

from tests.solder.fuzz.compare import device_of, options_of
from tests.solder.fuzz.observe import observe
from tests.solder.fuzz.program import inputs_source, shuffled, whole


def reproduction(program, rung):
    imports, backend = (
        "import torch\nimport torch.nn.functional as F\n",
        f'"solder", options={options_of(program, rung)}',
    )
    if rung == "evaluator":
        imports += "from tests.solder.rungs import Evaluator\n"
        backend = f"Evaluator(options={{'matmul': {program.matmul!r}}})"
    if "torch.ops.solder" in program.source:
        imports += "import tests.solder.fuzz.operators\n"
    if program.budget < 1:
        imports += (
            f"import torch._functorch.config\ntorch._functorch.config.activation_memory_budget = {program.budget}\n"
        )
    calls = {f"call{number}": inputs for number, inputs in enumerate(program.calls)}
    makers = [inputs_source(inputs, name) for name, inputs in calls.items()]
    helpers = [helper for helper in (whole, shuffled) if f"{helper.__name__}(" in makers[0]]
    check = f"""\
compiled = torch.compile(program, fullgraph=True, dynamic={program.dynamic}, backend={backend})
for call in [{", ".join(calls)}]:
    got, want = (observe(function, call({device_of(rung)!r})) for function in (compiled, program))
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)
"""
    return "\n".join([imports, program.source, *makers, *map(inspect.getsource, [*helpers, observe]), check])
