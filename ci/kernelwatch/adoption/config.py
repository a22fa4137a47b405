"""A new `asv.conf.json`, or the plugin added to one that is there, with its comments and layout kept."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import json5

from kernelwatch.gate.extensions.detect import find_extensions
from kernelwatch.project import BUILD_SECONDS, PLUGIN, source_folder


def new_config(root: Path, suite: str | None) -> str:
    """`suite` is the folder of the benchmarks that the repository has, if it has any."""
    source = source_folder(root)
    # asv imports every file of a suite, which would run a folder of scripts.
    empty_suite = "asv_benchmarks" if any(root.glob("benchmarks/**/*.py")) else "benchmarks"
    settings = {
        "version": 1,
        "project": root.name,
        "repo": ".",
        "branches": ["HEAD"],
        "plugins": [PLUGIN],
        "environment_type": "host",
        "source_dirs": [source],
        "launch_method": "forkserver",
        "benchmark_dir": suite or empty_suite,
        "env_dir": ".asv/env",
        "results_dir": ".asv/results",
        "html_dir": ".asv/html",
    }
    if find_extensions(root, [source]):
        settings["install_timeout"] = BUILD_SECONDS
    lines = ",\n".join(f"    {json.dumps(key)}: {json.dumps(value)}" for key, value in settings.items())
    return f"{{\n{lines}\n}}\n"


def with_plugin(text: str) -> str | None:
    """The configuration's text with the plugin among its `plugins`, or None if no place is found for it."""
    settings: Any = json5.loads(text)
    plugins = settings.get("plugins", [])
    if not isinstance(plugins, list):
        return None
    if PLUGIN in plugins:
        return text
    name = json.dumps(PLUGIN)
    if "plugins" in settings:
        opening = r"\["
        addition = f"{name}, " if plugins else name
    else:
        newline = "\r\n" if "\r\n" in text else "\n"
        comma = "," if settings else ""
        opening = r"\{"
        addition = f'{newline}    "plugins": [{name}]{comma}'
    # A bracket may lie in a comment or a string, so each is tried until the result reads as it should.
    for bracket in re.finditer(opening, text):
        extended = text[: bracket.end()] + addition + text[bracket.end() :]
        with suppress(ValueError):
            if json5.loads(extended) == settings | {"plugins": [PLUGIN, *plugins]}:
                return extended
    return None
