"""Runs git in the folder that is named, whatever the environment says."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelwatch.errors import KernelwatchError

# Git sets these in a hook. They would point every command at the hook's repository.
HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")
# A partial clone would otherwise ask its remote for each object that it lacks.
_OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}


def git(
    folder: Path,
    *arguments: str | Path,
    index: Path | None = None,
    stdin: bytes = b"",
    variables: Mapping[str, str] | None = None,
) -> str:
    return os.fsdecode(_run(folder, arguments, index, stdin, variables)).removesuffix("\n")


def committed_text(folder: Path, commit: str, name: str) -> str:
    """Unlike `git`, this keeps the last newline: without it, a file from Windows would end in a bare CR."""
    content = _run(folder, ["cat-file", "blob", f"{commit}:{name}"])
    return content.decode("utf-8-sig", errors="replace")


def _run(
    folder: Path,
    arguments: Sequence[str | Path],
    index: Path | None = None,
    stdin: bytes = b"",
    variables: Mapping[str, str] | None = None,
) -> bytes:
    environment = {name: value for name, value in os.environ.items() if name not in HOOK_VARIABLES}
    environment |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1"}
    if index:
        environment["GIT_INDEX_FILE"] = str(index)
    environment |= variables or {}
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], input=stdin, capture_output=True, env=environment)
    except FileNotFoundError as error:
        raise KernelwatchError("git is not installed") from error
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        # A push names its remote before it gives the reason.
        reason = next((line.strip() for line in lines if line.strip() and not line.startswith("To ")), "")
        raise KernelwatchError(f"git {arguments[0]} failed in {folder}: {reason}")
    return done.stdout


def ask_git(folder: Path, *arguments: str, stdin: bytes = b"", offline: bool = False) -> str:
    """Like `git`, but empty if the command fails, and with bytes that are not UTF-8 replaced."""
    try:
        answer = git(folder, *arguments, stdin=stdin, variables=_OFFLINE if offline else None)
        return os.fsencode(answer).decode(errors="replace")
    except (OSError, KernelwatchError):
        return ""
