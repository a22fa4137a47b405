"""The variables that hold credentials. kernelwatch fetches and installs with them, and hides them from benchmarks."""

import re
from collections.abc import Mapping

FORGE_TOKEN = "GITHUB_TOKEN"
_PREFIX = "KERNELWATCH_LOGIN_"
LOGIN = re.compile(rf"{_PREFIX}[A-Z0-9_]+")


def login_variable(host: str) -> str:
    """The one that holds `USER:TOKEN` for a host."""
    return _PREFIX + re.sub(r"[^A-Z0-9]", "_", host.upper())


def without_logins(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name != FORGE_TOKEN and not LOGIN.fullmatch(name)}
