"""The remote `origin` of a CI job's checkout, which keeps no credentials of its own."""

import base64
import os
import time
from pathlib import Path

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from kernelwatch.errors import KernelwatchError
from kernelwatch.git_command import git

_FETCHES = 6


def credentials(repo: Path, token: str) -> dict[str, str]:
    """Environment variables that give git the token, so that it is in no command line and no file."""
    url = git(repo, "remote", "get-url", "origin")
    variables = {"GIT_TERMINAL_PROMPT": "0"}
    if token and url.startswith(("https://", "http://")):
        count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        header = f"Authorization: Basic {base64.b64encode(os.fsencode(f'x-access-token:{token}')).decode()}"
        # The empty value drops a header that the checkout may have left.
        for at, value in enumerate(["", header], count):
            variables |= {f"GIT_CONFIG_KEY_{at}": f"http.{url}.extraheader", f"GIT_CONFIG_VALUE_{at}": value}
        variables["GIT_CONFIG_COUNT"] = str(count + 2)
    return variables


def merge_base(repo: Path, token: str, branch: str, head: str) -> str:
    """Of a commit and a branch as origin has it now. It fetches both, and checks out neither."""
    options = ["--quiet", "--no-tags", "--no-recurse-submodules"]
    if git(repo, "rev-parse", "--is-shallow-repository") == "true":
        options.append("--unshallow")
    retrying = Retrying(
        retry=retry_if_exception_type(KernelwatchError),
        stop=stop_after_attempt(_FETCHES),
        wait=wait_exponential(),
        sleep=time.sleep,
        reraise=True,
    )
    retrying(git, repo, "fetch", *options, "origin", f"refs/heads/{branch}", head, variables=credentials(repo, token))
    try:
        # FETCH_HEAD stands for the first of what was fetched.
        return git(repo, "merge-base", "FETCH_HEAD", head)
    except KernelwatchError as error:
        raise KernelwatchError(f"{branch} and {head[:8]} have no commit in common") from error
