"""The package indexes that this machine's pip and uv are set to use, as options for a runner's pip."""

import ast
import os
import subprocess
import sys
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from kernelwatch.adoption.addresses import for_runners, is_remote

_OPTIONS = ("index-url", "extra-index-url", "find-links")
_UV_VARIABLES = {
    "index-url": ("UV_DEFAULT_INDEX", "UV_INDEX_URL"),
    "extra-index-url": ("UV_INDEX", "UV_EXTRA_INDEX_URL"),
    "find-links": (),
}
_SECTIONS = (":env:", "install", "global")
"""In pip's order of precedence."""


@dataclass
class Indexes:
    options: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)


def configured_indexes() -> Indexes:
    settings, found, hosts, unreachable = _pip_settings(), Indexes(), [], []
    for option in _OPTIONS:
        values = [settings.get(f"{section}.{option}") for section in _SECTIONS]
        values += map(os.environ.get, _UV_VARIABLES[option])
        for address in next(filter(None, values), "").split():
            if not is_remote(address):
                unreachable.append(urlsplit(address).hostname or address)
            elif urlsplit(address).hostname != "pypi.org":
                found.options += [f"--{option}", for_runners(address, is_index=True)]
                hosts.append(str(urlsplit(address).hostname))
    if hosts:
        names = ", ".join(dict.fromkeys(hosts))
        found.advice.append(f"your pip uses {names}, and so will the runners; if it only mirrors PyPI, delete it")
    if unreachable:
        names = ", ".join(dict.fromkeys(unreachable))
        found.advice.append(f"your pip also looks in {names}; give an address for any package that is only there")
    return found


def _pip_settings() -> dict[str, str]:
    """Empty without pip."""
    done = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True)
    lines = (line.partition("=") for line in done.stdout.splitlines())
    return {key: str(ast.literal_eval(value)) for key, _, value in lines if key.partition(".")[2] in _OPTIONS}
