"""Everything that kernelwatch takes from asv. None of it is its public API, hence the pin."""

from asv import util
from asv.commands.run import Run
from asv.config import Config
from asv.console import log
from asv.environment import Environment, EnvironmentUnavailable, get_env_name, get_environments, iter_matrix
from asv.machine import Machine, MachineCollection
from asv.main import main
from asv.plugin_manager import plugin_manager
from asv.plugins.git import Git
from asv.results import Results, get_filename

__all__ = [
    "Config",
    "Environment",
    "EnvironmentUnavailable",
    "Git",
    "Machine",
    "MachineCollection",
    "Results",
    "Run",
    "get_env_name",
    "get_environments",
    "get_filename",
    "iter_matrix",
    "log",
    "main",
    "plugin_manager",
    "util",
]
