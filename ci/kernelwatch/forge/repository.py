"""One repository's pull requests, comments and commit statuses."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.forge.client import Client, Refused

_READ_PULLS = "the permission `pull-requests: read` (on Gitea, the scope read:repository)"
_COMMENT = "the permission `pull-requests: write` (on Gitea, the scope write:issue)"
_STATUSES = "the permission `statuses: write` (on Gitea, the scope write:repository)"
_USER = "to read its own user (on Gitea, the scope read:user), or give --author"
_ACTIONS_BOT = "github-actions[bot]"
_LONGEST_DESCRIPTION = 140

State = Literal["pending", "success", "failure", "error"]


class Pull(NamedTuple):
    number: int
    head: str
    merge: str
    """The commit that GitHub makes to try the merge, which a workflow checks out by default."""


class Comment(NamedTuple):
    id: int
    author: str
    body: str


class Repository:
    def __init__(self, client: Client, name: str, author: str | None = None) -> None:
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", name, re.ASCII) or {".", ".."} & set(name.split("/")):
            raise KernelwatchError(f"--repo is written OWNER/NAME, not {name!r}")
        self.client, self._path = client, f"/repos/{name}"
        if author:
            self.author = author

    @cached_property
    def author(self) -> str:
        """Whose comments are ours."""
        try:
            with _understood("a user"):
                return str(self.client.get("/user", _USER)["login"])
        except Refused as refusal:
            # An app's token has no user. Unless it is a workflow's, the first comment corrects this.
            if refusal.status == 403 and "integration" in str(refusal):
                return _ACTIONS_BOT
            raise

    def pull(self, number: int) -> Pull:
        return _pull(self.client.get(f"{self._path}/pulls/{number}", _READ_PULLS))

    def open_pulls_at(self, commit: str) -> list[Pull]:
        pulls = map(_pull, self.client.pages(f"{self._path}/pulls", _READ_PULLS, state="open"))
        return [pull for pull in pulls if pull.head == commit]

    def pull_that_brought(self, commit: str) -> int | None:
        """None if it was pushed directly."""
        listed = []
        # GitHub has the first route, and Gitea the second.
        for route in ("pulls", "pull"):
            try:
                listed = self.client.get(f"{self._path}/commits/{commit}/{route}", _READ_PULLS)
                break
            except Refused as refusal:
                if refusal.status != 404:
                    raise
        with _understood("a pull request"):
            merged = [one for one in (listed if isinstance(listed, list) else [listed]) if one.get("merged_at")]
            return int(min(merged, key=lambda one: one["merged_at"])["number"]) if merged else None

    def own_comments(self, number: int) -> list[Comment]:
        """Oldest first."""
        comments = map(_comment, self.client.pages(f"{self._path}/issues/{number}/comments", _COMMENT))
        return sorted({one for one in comments if one.author.lower() == self.author.lower()})

    def add_comment(self, number: int, body: str) -> None:
        reply = self.client.write("POST", f"{self._path}/issues/{number}/comments", _COMMENT, {"body": body})
        with suppress(KernelwatchError):
            self.author = _comment(reply).author or self.author

    def edit_comment(self, comment: Comment, body: str) -> None:
        self.client.write("PATCH", f"{self._path}/issues/comments/{comment.id}", _COMMENT, {"body": body})

    def delete_comment(self, comment: Comment) -> None:
        try:
            self.client.write("DELETE", f"{self._path}/issues/comments/{comment.id}", _COMMENT)
        except Refused as refusal:
            if refusal.status != 404:
                raise

    def set_status(self, commit: str, context: str, state: State, description: str, url: str = "") -> None:
        document = {"context": context, "state": state, "description": description[:_LONGEST_DESCRIPTION]}
        document |= {"target_url": url} if url else {}
        self.client.persist(lambda: self.client.write("POST", f"{self._path}/statuses/{commit}", _STATUSES, document))

    def has_status(self, commit: str, context: str) -> bool:
        with _understood("a status"):
            statuses = self.client.pages(f"{self._path}/commits/{commit}/statuses", _STATUSES)
            return any(one["context"] == context for one in statuses)

    def requires_review(self, environment: str) -> bool:
        path = f"{self._path}/environments/{quote(environment, safe='')}"
        with _understood("an environment"):
            rules = self.client.get(path, "the permission `actions: read`").get("protection_rules", [])
            return any(rule["type"] == "required_reviewers" and rule.get("reviewers") for rule in rules)


def _pull(document: Any) -> Pull:
    with _understood("a pull request"):
        return Pull(int(document["number"]), str(document["head"]["sha"]), str(document.get("merge_commit_sha") or ""))


def _comment(document: Any) -> Comment:
    with _understood("a comment"):
        # A deleted user's comment has none.
        author = (document["user"] or {}).get("login", "")
        return Comment(int(document["id"]), str(author), str(document.get("body") or ""))


@contextmanager
def _understood(what: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise KernelwatchError(f"the forge's answer is not {what}: {one_line(error)}") from error
