"""One repository's pull requests, comments and commit statuses."""

import re
from contextlib import suppress
from functools import cached_property
from typing import Literal, TypeVar
from urllib.parse import quote

import msgspec

from kernelwatch.errors import KernelwatchError
from kernelwatch.forge.client import AppToken, Client, NotFound

_READ_PULLS = "the permission `pull-requests: read` (on Gitea, the scope read:repository)"
_COMMENT = "the permission `pull-requests: write` (on Gitea, the scope write:issue)"
_STATUSES = "the permission `statuses: write` (on Gitea, the scope write:repository)"
_USER = "to read its own user (on Gitea, the scope read:user), or give --author"
_ACTIONS_BOT = "github-actions[bot]"
_LONGEST_DESCRIPTION = 140

State = Literal["pending", "success", "failure", "error"]
T = TypeVar("T")


class Commit(msgspec.Struct):
    sha: str


class Branch(msgspec.Struct):
    ref: str


class Pull(msgspec.Struct):
    number: int
    head: Commit
    base: Branch
    merge_commit_sha: str | None = None
    """The commit that GitHub makes to try the merge, which a workflow checks out by default."""


class User(msgspec.Struct):
    login: str


class Comment(msgspec.Struct):
    id: int
    body: str | None = None
    user: User | None = None
    """None if the account was deleted."""

    @property
    def text(self) -> str:
        return self.body or ""


class _Merge(msgspec.Struct):
    number: int
    merged_at: str | None = None


class _Status(msgspec.Struct):
    id: int
    context: str
    state: str = ""
    status: str = ""
    """Gitea's name for `state`."""


class _Settings(msgspec.Struct):
    default_branch: str


class _ProtectionRule(msgspec.Struct):
    type: str
    reviewers: list[object] | None = None


class _Environment(msgspec.Struct):
    protection_rules: tuple[_ProtectionRule, ...] = ()


class Repository:
    def __init__(self, client: Client, name: str, author: str | None = None) -> None:
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", name, re.ASCII) or {".", ".."} & set(name.split("/")):
            raise KernelwatchError(f"--repo is written OWNER/NAME, not {name!r}")
        self.client, self.path = client, f"/repos/{name}"
        if author:
            self.author = author

    @cached_property
    def author(self) -> str:
        """The login under which this token comments."""
        try:
            return parse(User, self.client.get("/user", _USER)).login
        except AppToken:
            # An app has no user. Assume that it is GitHub Actions; if not, `add_comment` learns its name.
            return _ACTIONS_BOT

    @cached_property
    def default_branch(self) -> str:
        return parse(_Settings, self.client.get(self.path, _READ_PULLS)).default_branch

    def has_branch(self, name: str) -> bool:
        try:
            self.client.get(f"{self.path}/branches/{quote(name)}", "the permission `contents: read`")
        except NotFound:
            return False
        return True

    def pull(self, number: int) -> Pull:
        return parse(Pull, self.client.get(f"{self.path}/pulls/{number}", _READ_PULLS))

    def open_pulls_at(self, commit: str) -> list[Pull]:
        listed = self.client.pages(f"{self.path}/pulls", _READ_PULLS, state="open")
        return [pull for pull in parse(list[Pull], list(listed)) if pull.head.sha == commit]

    def pull_that_brought(self, commit: str) -> int | None:
        """The pull request that merged a commit. None if it was pushed directly."""
        # GitHub has the first route, which gives a list, and Gitea the second, which gives one.
        for route in ("pulls", "pull"):
            with suppress(NotFound):
                answer = self.client.get(f"{self.path}/commits/{commit}/{route}", _READ_PULLS)
                pulls = parse(list[_Merge], answer if isinstance(answer, list) else [answer])
                merges = [(pull.merged_at, pull.number) for pull in pulls if pull.merged_at]
                return min(merges)[1] if merges else None
        return None

    def own_comments(self, number: int) -> list[Comment]:
        """Oldest first."""
        listed = self.client.pages(f"{self.path}/issues/{number}/comments", _COMMENT)
        # A comment is listed twice if the pages shift while they are read.
        by_id = {comment.id: comment for comment in parse(list[Comment], list(listed))}
        return [one for _, one in sorted(by_id.items()) if one.user and one.user.login.lower() == self.author.lower()]

    def add_comment(self, number: int, body: str) -> None:
        reply = self.client.write("POST", f"{self.path}/issues/{number}/comments", _COMMENT, {"body": body})
        with suppress(KernelwatchError):
            if user := parse(Comment, reply).user:
                self.author = user.login

    def edit_comment(self, comment: Comment, body: str) -> None:
        self.client.write("PATCH", f"{self.path}/issues/comments/{comment.id}", _COMMENT, {"body": body})

    def delete_comment(self, comment: Comment) -> None:
        with suppress(NotFound):
            self.client.write("DELETE", f"{self.path}/issues/comments/{comment.id}", _COMMENT)

    def set_status(self, commit: str, context: str, state: State, description: str, url: str = "") -> None:
        document = {"context": context, "state": state, "description": description[:_LONGEST_DESCRIPTION]}
        if url:
            document["target_url"] = url
        self.client.retry(lambda: self.client.write("POST", f"{self.path}/statuses/{commit}", _STATUSES, document))

    def state_of(self, commit: str, context: str) -> str | None:
        """That of the latest status with this name, if there is one."""
        listed = parse(list[_Status], list(self.client.pages(f"{self.path}/commits/{commit}/statuses", _STATUSES)))
        latest = max((one for one in listed if one.context == context), key=lambda one: one.id, default=None)
        return latest.state or latest.status if latest else None

    def requires_review(self, environment: str) -> bool:
        path = f"{self.path}/environments/{quote(environment, safe='')}"
        try:
            rules = parse(_Environment, self.client.get(path, "the permission `actions: read`")).protection_rules
        except NotFound:
            return False
        return any(rule.type == "required_reviewers" and rule.reviewers for rule in rules)


def parse(record: type[T], answer: object) -> T:
    try:
        return msgspec.convert(answer, record)
    except msgspec.ValidationError as error:
        raise KernelwatchError(f"cannot understand the API's answer: {error}; is --api-url right?") from error
