"""Keeps one comment on a pull request current. A hidden first line says what it holds, and for which commit."""

import re
from typing import Literal, NamedTuple

from kernelwatch.forge.repository import Comment, Repository

Kind = Literal["diff", "gate", "regression"]
Outcome = Literal["created", "updated", "unchanged", "outdated"]
_MARKER = re.compile(r"<!-- kernelwatch (diff|gate|regression) (\w+) -->")


class Post(NamedTuple):
    kind: Kind
    commit: str | None
    text: str

    @property
    def body(self) -> str:
        return f"<!-- kernelwatch {self.kind} {self.commit or 'unknown'} -->\n{self.text.strip()}"


def keep_current(repository: Repository, number: int, post: Post) -> Outcome:
    """Each attempt looks before it writes, so neither a lost reply nor a long wait can do harm."""
    created = False

    def attempt() -> Outcome:
        nonlocal created
        existing = _marked(repository, number, post)
        if not existing:
            created = True
            repository.add_comment(number, post.body)
            # Another run may have made one in the same moment.
            existing = _marked(repository, number, post)
        if not existing:
            return "created"
        first, *doubles = existing
        body = first.body
        for other in (*(one.body for one in doubles), post.body):
            body = other if other != body and _supersedes(repository, number, other, body) else body
        if body != first.body:
            repository.edit_comment(first, body)
        for double in doubles:
            repository.delete_comment(double)
        if body != post.body:
            return "outdated"
        return "created" if created else "unchanged" if body == first.body else "updated"

    return repository.client.persist(attempt)


def _marked(repository: Repository, number: int, post: Post) -> list[Comment]:
    """The gate and the diff share a comment. Each regression has its own, as nobody is told of an edit."""

    def thread(body: str) -> str | None:
        marker = _MARKER.match(body)
        return marker and (marker[2] if marker[1] == "regression" else "")

    return [one for one in repository.own_comments(number) if thread(one.body) == thread(post.body)]


def _supersedes(repository: Repository, number: int, new: str, old: str) -> bool:
    (kind, commit), (old_kind, old_commit) = (_MARKER.findall(body)[0] for body in (new, old))
    if commit == old_commit:
        return bool(kind == "gate" or kind == old_kind == "diff")
    # Asked last of all, just before the write.
    pull = repository.pull(number)
    return commit in (pull.head, pull.merge, "unknown")
