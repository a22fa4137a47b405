"""The package indexes that the project names, or that pip or uv is set to use here, as options for a runner's pip."""

import ast
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from kernelwatch.adoption.addresses import for_runners, is_remote

_OPTIONS = ("index-url", "extra-index-url", "find-links")
_SPELLINGS = {"index-url": "--index-url|-i", "extra-index-url": "--extra-index-url", "find-links": "--find-links|-f"}
_UV_VARIABLES = {
    "index-url": ("UV_DEFAULT_INDEX", "UV_INDEX_URL"),
    "extra-index-url": ("UV_INDEX", "UV_EXTRA_INDEX_URL"),
    "find-links": (),
}
_SECTIONS = (":env:", "install", "global")
"""In pip's order of precedence."""
# torch's has a step of its own. The one that is used here may hold builds for the CPU.
_LEFT_OUT = ("pypi.org", "download.pytorch.org")


@dataclass
class Indexes:
    options: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)


def options_for_runners(options: Sequence[str], names_build: bool) -> list[str]:
    """Those of a project's file. The setup action chooses the build of torch, unless the file's version names it."""
    found: list[str] = []
    for word in options:
        if not (found and found[-1].removeprefix("--") in _OPTIONS and is_remote(word)):
            found.append(word)
        elif urlsplit(word).hostname in _LEFT_OUT and not names_build:
            found.pop()
        else:
            found.append(for_runners(word, is_index=True))
    return found


def configured_indexes(root: Path) -> Indexes:
    settings, found, hosts, unreachable = _pip_settings(), Indexes(), [], []
    for option in _OPTIONS:
        values = [settings.get(f"{section}.{option}") for section in _SECTIONS]
        values += map(os.environ.get, _UV_VARIABLES[option])
        # uv's variables may give an index a name.
        addresses = [re.sub(r"^[\w-]+=", "", one) for one in next(filter(None, values), "").split()]
        for address in dict.fromkeys([*addresses, *_declared(root, option)]):
            if not is_remote(address):
                unreachable.append(urlsplit(address).hostname or address)
            elif urlsplit(address).hostname not in _LEFT_OUT:
                found.options += [f"--{option}", for_runners(address, is_index=True)]
                hosts.append(str(urlsplit(address).hostname))
    if hosts:
        names = ", ".join(dict.fromkeys(hosts))
        found.advice.append(
            f"packages come from {names} here, and so on the runners; delete it if it only mirrors PyPI"
        )
    if unreachable:
        names = ", ".join(dict.fromkeys(unreachable))
        found.advice.append(f"your pip also looks in {names}; give an address for any package that is only there")
    return found


def _declared(root: Path, option: str) -> list[str]:
    """By `requirements.txt`, or in `pyproject.toml` for uv or Poetry."""
    found = []
    with suppress(OSError):
        text = (root / "requirements.txt").read_text("utf-8-sig", "replace")
        found += re.findall(rf"^(?:{_SPELLINGS[option]})[= ]+(\S+)", text, re.MULTILINE)
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        tools = tomllib.loads((root / "pyproject.toml").read_text("utf-8-sig", "replace"))["tool"]
        indexes = [*tools.get("uv", {}).get("index", []), *tools.get("poetry", {}).get("source", [])]
        found += [str(one["url"]) for one in indexes if "url" in one and option == "extra-index-url"]
    # These go into a workflow, where GitHub would expand an expression.
    return [address for address in found if address.isprintable() and "${{" not in address]


def _pip_settings() -> dict[str, str]:
    """Empty without pip."""
    done = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True)
    lines = (line.partition("=") for line in done.stdout.splitlines())
    return {key: str(ast.literal_eval(value)) for key, _, value in lines if key.partition(".")[2] in _OPTIONS}
