"""The command that puts a verdict on a pull request, and the options of every command that talks to a forge."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.automation.reporting import read_report
from kernelwatch.cli.terminal import say
from kernelwatch.errors import KernelwatchError
from kernelwatch.forge.client import GITHUB_API, Client
from kernelwatch.forge.comments import keep_current
from kernelwatch.forge.repository import Repository
from kernelwatch.results.vetting import COMMIT


def _web_address(text: str) -> str:
    if text and not re.fullmatch(r"https?://[\w.:/~%?=&+#-]{1,500}", text, re.ASCII):
        raise KernelwatchError(f"--run-url must be a plain web address, not {text!r}")
    return text


def full_hash(text: str | None) -> str | None:
    if text is not None and not COMMIT.fullmatch(text):
        raise KernelwatchError(f"--head must be a commit's full hash, not {text!r}")
    return text


Repo = Annotated[
    str, typer.Option(metavar="OWNER/NAME", envvar="GITHUB_REPOSITORY", help="The repository on GitHub or Gitea.")
]
ApiUrl = Annotated[
    str, typer.Option(metavar="URL", envvar="GITHUB_API_URL", help="The API's address, for GitHub Enterprise or Gitea.")
]
Author = Annotated[
    str | None, typer.Option(metavar="LOGIN", help="The account that GITHUB_TOKEN belongs to. Default: ask the API.")
]
RunUrl = Annotated[str, typer.Option(metavar="URL", callback=_web_address, help="The CI run to link to.")]


@contextmanager
def open_repository(name: str, api_url: str, author: str | None = None) -> Iterator[Repository]:
    if not name:
        raise KernelwatchError("name the repository with --repo OWNER/NAME")
    with closing(Client(api_url, token(), say)) as client:
        yield Repository(client, name, author)


def token() -> str:
    return os.environ.get("GITHUB_TOKEN", "").strip()


def comment(
    verdict: Annotated[Path, typer.Argument(help="A verdict.json, a diff.json, or the folder that holds one.")],
    repo: Repo = "",
    pr: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="The pull request. Default: each open one whose head is the verdict's commit."
        ),
    ] = None,
    head: Annotated[
        str | None,
        typer.Option(
            metavar="HASH",
            callback=full_hash,
            help="The full hash of the commit that the comment is about. Default: the verdict's head.",
        ),
    ] = None,
    api_url: ApiUrl = GITHUB_API,
    author: Author = None,
    run_url: RunUrl = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the comment, and send nothing.")] = False,
) -> None:
    """Post a verdict on a pull request, or update the comment that is there. Needs GITHUB_TOKEN."""
    post = read_report(verdict, head, run_url).post
    if dry_run:
        sys.stdout.buffer.write(f"{post.body}\n".encode())
        return
    if pr is None and post.commit is None:
        raise KernelwatchError(f"{verdict} does not say which commit it is on; give --pr or --head")
    with open_repository(repo, api_url, author) as repository:
        numbers = [pr] if pr else [pull.number for pull in repository.open_pulls_at(str(post.commit))]
        if not numbers:
            raise KernelwatchError(f"no open pull request of {repo} has the head {post.commit}; give --pr")
        for number in numbers:
            say(f"the comment on pull request {number} is {keep_current(repository, number, post)}")
