"""The variables that hold credentials. kernelwatch fetches and installs with them, and hides them from benchmarks."""

import os
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

_PREFIX = "KERNELWATCH_LOGIN_"
LOGIN = re.compile(rf"{_PREFIX}[A-Z0-9_]+")
_OF_THE_FORGE = f"{_PREFIX}FORGE"
"""For the server that runs the workflow, whatever its name."""
_hidden: dict[str, str] = {}


def login_variable(host: str) -> str:
    """The one that holds `USER:TOKEN` for a host."""
    return _PREFIX + re.sub(r"[^A-Z0-9]", "_", host.upper())


def logins() -> dict[str, str]:
    return _hidden | {name: value for name, value in os.environ.items() if LOGIN.fullmatch(name)}


def login_for(host: str) -> str:
    """Empty if there is none."""
    is_forge = host == urlsplit(os.environ.get("GITHUB_SERVER_URL", "")).hostname
    known = logins()
    return known.get(login_variable(host)) or (known.get(_OF_THE_FORGE, "") if is_forge else "")


def without_logins(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if not LOGIN.fullmatch(name)}


def hide_logins() -> None:
    """From every process that this one starts, where those are not ours to give an environment."""
    _hidden.update(logins())
    for name in _hidden:
        os.environ.pop(name, None)
