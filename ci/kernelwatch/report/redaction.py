"""Keeps secrets out of what CI publishes. GitHub masks them in a job's log, but not in its files or in a comment."""

import os
import re
from collections.abc import Mapping

_CREDENTIALS = re.compile(
    r"(?<=://)[^\s/]{1,2000}(?=@)"  # A URL's user and password.
    r"|(?<=[?&])(?:[\w-]{0,30}(?i:token|key|signature|sig|credential|secret|password))=[^\s&'\"]+"
    r"|(?<=(?i:authorization): )(?i:basic|bearer|token) \S+"
    r"|\b(?:gh[pousr]_|github_pat_)\w{20,}"
)
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH", re.IGNORECASE)
_PUBLIC_NAME = re.compile(r"(GITHUB|RUNNER)_.*|BASE|BENCH|PLAN")
"""The runner's own variables, and those of the workflows."""
_SHORTEST_NAMED, _SHORTEST_OTHER = 4, 8


def without_credentials(text: str) -> str:
    """Masks those that can be told by their form."""
    return _CREDENTIALS.sub("***", text)


def without_secrets(text: str, variables: Mapping[str, str]) -> str:
    """Also names each environment variable in place of its value, as a secret may be given under any name."""
    names = {
        line: f"${name}"
        for name, value in variables.items()
        for line in map(str.strip, value.splitlines())
        if _may_be_secret(name, line)
    }
    if names:
        longest_first = sorted(names, key=len, reverse=True)
        text = re.sub("|".join(map(re.escape, longest_first)), lambda found: names[found[0]], text)
    return without_credentials(text)


def _may_be_secret(name: str, value: str) -> bool:
    if _SECRET_NAME.search(name):
        return len(value) >= _SHORTEST_NAMED
    return len(value) >= _SHORTEST_OTHER and not _PUBLIC_NAME.fullmatch(name) and not os.path.exists(value)
