"""The variables that hold credentials. kernelwatch fetches and installs with them, and hides them from benchmarks."""

import os
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

_PREFIX = "KERNELWATCH_LOGIN_"
LOGIN = re.compile(rf"{_PREFIX}[A-Z0-9_]+")
_JOB_TOKEN = "GITHUB_TOKEN"
_hidden: dict[str, str] = {}


def login_variable(host: str) -> str:
    """The one that holds `USER:TOKEN` for a host."""
    return _PREFIX + re.sub(r"[^A-Z0-9]", "_", host.upper())


def logins() -> dict[str, str]:
    """By variable. A job's token serves for the server that runs the job, and for no other."""
    forge, token = urlsplit(os.environ.get("GITHUB_SERVER_URL", "")).hostname, os.environ.get(_JOB_TOKEN)
    found = {login_variable(forge): f"x-access-token:{token}"} if forge and token else {}
    return found | _hidden | {name: value for name, value in os.environ.items() if LOGIN.fullmatch(name) and value}


def login_for(host: str) -> str:
    """Empty if there is none."""
    return logins().get(login_variable(host), "")


def without_logins(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name != _JOB_TOKEN and not LOGIN.fullmatch(name)}


def hide_logins() -> None:
    """From every process that this one starts, where those are not ours to give an environment."""
    _hidden.update(logins())
    for name in _hidden:
        os.environ.pop(name, None)
