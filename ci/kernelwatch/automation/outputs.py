"""What a job that decides hands on to the jobs that take a GPU."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from kernelwatch.errors import KernelwatchError
from kernelwatch.git_command import git


def set_outputs(values: Mapping[str, str | bool]) -> None:
    """Those of this step of GitHub Actions. False is empty, as any other text counts as true there."""
    if path := os.environ.get("GITHUB_OUTPUT"):
        with open(path, "a", encoding="utf-8") as outputs:
            for name, value in values.items():
                outputs.write(f"{name}={'true' if value is True else value or ''}\n")


def uses_lfs(repo: Path, commit: str) -> bool:
    """A checkout is asked for LFS files only then, as it would fail on a runner that lacks git-lfs."""
    search = "grep", "--files-with-matches", "-e", "filter=lfs", commit, "--", ":(top,glob)**/.gitattributes"
    with suppress(KernelwatchError):  # Finding nothing is a failure to git.
        return bool(git(repo, *search, variables={"GIT_LITERAL_PATHSPECS": "0"}))
    return False
