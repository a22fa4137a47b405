"""Where each branch lies in the site: the first at its front, and each further one beside it."""

import re
from dataclasses import dataclass

from kernelwatch_dashboard.folder import digest


@dataclass(frozen=True)
class BranchPage:
    branch: str
    is_first: bool
    arguments: list[str]
    """They make a kernelwatch command read this branch's results."""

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


def branch_pages(branches: list[str], arguments: list[str]) -> list[BranchPage]:
    return [
        BranchPage(branch, nth == 0, [*arguments, "--branch", branch] if len(branches) > 1 else arguments)
        for nth, branch in enumerate(branches)
    ]


def slug(name: str) -> str:
    """For a file's name: different for each name, and the same in every build, so that the file can be linked to."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", name)[:60].strip("-")
    return f"{readable}-{digest(ascii(name).encode())[:6]}"
