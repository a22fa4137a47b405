"""The machine under which an asv suite's results are stored."""

import json
import os
import subprocess
import sys
from contextlib import suppress

from kernelwatch.asv_internals import Machine, MachineCollection, util
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.gpu import visible_gpu
from kernelwatch.measure.machine import GPU_VARIABLE
from kernelwatch.project import Project, read_config

PLUGIN = ".kernelwatch.asv_plugin"
_NAME_MACHINE = "from kernelwatch.measure.machine import describe_machine; print(describe_machine()['machine'])"


def suite_machine_name(is_node: bool) -> str:
    """The plugin's. Asks torch in another process, as this one would hold on to the GPU."""
    variables = os.environ | (gpu_variables() if is_node else {})
    done = subprocess.run([sys.executable, "-P", "-c", _NAME_MACHINE], env=variables, capture_output=True, text=True)
    if done.returncode:
        raise KernelwatchError("cannot describe the machine", done.stderr)
    return done.stdout.split()[-1]


def gpu_variables() -> dict[str, str]:
    """So that a node's results are named after its GPU, even if no torch sees that."""
    gpu = visible_gpu()
    return {GPU_VARIABLE: json.dumps(gpu.describe())} if gpu else {}


def stock_machine(project: Project) -> dict[str, str] | None:
    """This machine as asv's file in the home folder has it, if the project goes by that, for want of the plugin."""
    if not project.uses_asv or any(
        name.endswith(PLUGIN[1:]) for name in read_config(project.config).get("plugins", [])
    ):
        return None
    with suppress(util.UserError):
        return dict(MachineCollection.load(Machine.get_unique_machine_name()))
    return None
