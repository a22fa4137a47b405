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
from kernelwatch.project import PLUGIN, Project, read_config

GPU_MODEL = "gpu_model"
"""The key in `machine.json` for the driver's name of the GPU, where `gpu` holds the user's own words."""
_NAME_MACHINE = "from kernelwatch.measure.machine import describe_machine; print(describe_machine()['machine'])"


def suite_machine_name(by_gpu: bool) -> str:
    """The plugin's. Asks torch in another process, as this one would hold on to the GPU."""
    variables = os.environ | (gpu_variables() if by_gpu else {})
    done = subprocess.run([sys.executable, "-P", "-c", _NAME_MACHINE], env=variables, capture_output=True, text=True)
    if done.returncode:
        raise KernelwatchError("cannot describe the machine", done.stderr)
    return done.stdout.split()[-1]


def gpu_variables() -> dict[str, str]:
    """So that the results are named after the GPU, even if no torch sees that."""
    gpu = visible_gpu()
    return {GPU_VARIABLE: json.dumps(gpu.describe())} if gpu else {}


def has_plugin(project: Project) -> bool:
    return any(name.endswith(PLUGIN[1:]) for name in read_config(project.config).get("plugins", []))


def stock_machine(project: Project, name: str | None) -> dict[str, str] | None:
    """The machine as asv's file in the home folder has it. Only a project without the plugin goes by that."""
    if not project.uses_asv or has_plugin(project):
        return None
    with suppress(util.UserError):
        return dict(MachineCollection.load(name or Machine.get_unique_machine_name()))
    return None
