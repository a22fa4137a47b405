"""Where each branch lies in the site: the first at its front, and each further one beside it."""

import re
from dataclasses import dataclass

from kernelwatch_dashboard.folder import digest


@dataclass(frozen=True)
class BranchPage:
    branch: str
    is_first: bool
    source: str | None
    """The results folder, if the user named one."""
    branch_option: list[str]
    """What a command needs to read this branch."""

    @property
    def arguments(self) -> list[str]:
        """They make `changes` or `plot` read this page's results."""
        return [self.source, *self.branch_option] if self.source else self.branch_option

    @property
    def accept_options(self) -> list[str]:
        return ["--from", *self.arguments] if self.source else self.branch_option

    @property
    def tag(self) -> str:
        """What tells its files from another branch's."""
        return "" if self.is_first else f"-{slug(self.branch)}"

    @property
    def page(self) -> str:
        return "index.html" if self.is_first else f"branch{self.tag}.html"

    @property
    def feed(self) -> str:
        return f"regressions{self.tag}.xml"


def branch_pages(branches: list[str], source: str | None, wanted: str | None) -> list[BranchPage]:
    """`source` and `wanted` are the folder and the branch as the user gave them."""
    is_named = wanted is not None or len(branches) > 1
    return [
        BranchPage(branch, nth == 0, source, ["--branch", branch] if is_named else [])
        for nth, branch in enumerate(branches)
    ]


def slug(name: str) -> str:
    """For a file's name: different for each name, and the same in every build, so that the file can be linked to."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", name)[:60].strip("-")
    return f"{readable}-{digest(ascii(name).encode())[:6]}"
