"""Keeps one comment on a pull request up to date. Its hidden first line says what it holds, and for which commit."""

import re
from typing import Literal, NamedTuple

from kernelwatch.forge.repository import Comment, Repository

Kind = Literal["diff", "gate", "queue", "regression"]
Outcome = Literal["created", "updated", "unchanged", "outdated"]
_MARKER = re.compile(r"<!-- kernelwatch (diff|gate|queue|regression) (\w+) -->")


class Post(NamedTuple):
    kind: Kind
    commit: str | None
    text: str

    @property
    def body(self) -> str:
        return f"<!-- kernelwatch {self.kind} {self.commit or 'unknown'} -->\n{self.text.strip()}"


def keep_current(repository: Repository, number: int, post: Post) -> Outcome:
    """Each attempt reads before it writes, so a lost reply cannot post twice, nor a late run undo a newer one."""
    created = False

    def attempt() -> Outcome:
        nonlocal created
        existing = _comments_for(repository, number, post)
        if not existing:
            created = True
            repository.add_comment(number, post.body)
            # Another run may have made one in the same moment.
            existing = _comments_for(repository, number, post)
        if not existing:
            return "created"
        first, *duplicates = existing
        newest = first.text
        for body in (*(one.text for one in duplicates), post.body):
            if body != newest and _supersedes(repository, number, body, newest):
                newest = body
        if newest != first.text:
            repository.edit_comment(first, newest)
        for duplicate in duplicates:
            repository.delete_comment(duplicate)
        if newest != post.body:
            return "outdated"
        if created:
            return "created"
        return "unchanged" if newest == first.text else "updated"

    return repository.client.retry(attempt)


def has_comment(repository: Repository, number: int, post: Post) -> bool:
    """Whether `post` would edit a comment, rather than add one."""
    return bool(_comments_for(repository, number, post))


def _comments_for(repository: Repository, number: int, post: Post) -> list[Comment]:
    """The gate and the diff share a comment. A regression or a merge group gets its own, as edits notify nobody."""

    def topic(body: str) -> str | None:
        if not (marker := _MARKER.match(body)):
            return None
        kind, commit = marker.groups()
        return f"{kind} {commit}" if kind in ("queue", "regression") else "gate or diff"

    return [one for one in repository.own_comments(number) if topic(one.text) == topic(post.body)]


def _supersedes(repository: Repository, number: int, new: str, old: str) -> bool:
    kind, commit = _MARKER.findall(new)[0]
    old_kind, old_commit = _MARKER.findall(old)[0]
    if commit == old_commit:
        return bool(kind in ("gate", "queue") or kind == old_kind == "diff")
    # Asked just before the write, as a push may have moved the head.
    pull = repository.pull(number)
    return commit in (pull.head.sha, pull.merge_commit_sha, "unknown")
