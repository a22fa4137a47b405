"""A repository from which commits are copied, and fetching into it without a prompt."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.logins import login_for
from kernelwatch.git_command import git

Config = Sequence[tuple[str, str]]

_SCP_STYLE = re.compile(r"^(?!file:)([^/:]+):(?!//)/?")
_LOGIN = "KERNELWATCH_GIT_LOGIN"
_HELPER = f"""!f() {{ printf 'username=%s\\npassword=%s\\n' "${{{_LOGIN}%%:*}}" "${{{_LOGIN}#*:}}"; }}; f"""


class NotFetched(KernelwatchError):
    def __init__(self, what: str, reason: str) -> None:
        advice = "fetch it yourself, or give a login as kernelwatch's docs/how-to/set-up-environments.md shows"
        super().__init__(f"cannot fetch {what} ({reason}); {advice}")
        self.reason = reason


@dataclass(frozen=True)
class Repository:
    folder: Path
    """Its working tree if it `is_checked_out`, and else its git folder."""
    is_checked_out: bool
    address: str = ""
    """Where it was fetched from, if it has no remote that says so."""

    @classmethod
    def at(cls, folder: Path) -> "Repository":
        return cls(folder, is_checked_out=(folder / ".git").exists())

    def git(
        self,
        *arguments: str | Path,
        index: Path | None = None,
        stdin: bytes = b"",
        tree: Path | None = None,
        config: Config = (),
        variables: Mapping[str, str] = {},
    ) -> str:
        """`tree` serves as the working tree, if it has none."""
        variables = {**variables, **_as_variables(config)}
        if self.is_checked_out:
            return git(self.folder, *arguments, index=index, stdin=stdin, variables=variables)
        # A removed submodule's git folder still names its working tree, which git would fail to enter.
        variables |= {"GIT_DIR": str(self.folder), "GIT_WORK_TREE": str(tree or self.folder)}
        return git(tree or self.folder, *arguments, index=index, stdin=stdin, variables=variables)

    def ask(self, *arguments: str) -> str:
        """Empty if the command fails."""
        with suppress(KernelwatchError):
            return self.git(*arguments)
        return ""

    def has(self, commit: str) -> bool:
        return self.folder.is_dir() and self.ask("cat-file", "-t", commit) == "commit"

    def git_folders(self) -> list[Path]:
        """Its own, and that of the repository if it is a linked working tree."""
        listed = self.git("rev-parse", "--git-dir", "--git-common-dir").splitlines()
        return list(dict.fromkeys((self.folder / name).resolve() for name in listed))

    def remotes(self) -> dict[str, str]:
        """The addresses by name, with `origin` first."""
        if self.address:
            return {self.address: self.address}
        names = sorted(self.ask("remote").splitlines(), key=lambda name: name != "origin")
        return {name: self.ask("config", f"remote.{name}.url") for name in names}

    def fetch(self, address: str, *arguments: str, tree: Path | None = None, config: Config = ()) -> None:
        """Runs a command that reaches this address. A login goes to that server only, and into no file."""
        variables = {"GIT_TERMINAL_PROMPT": "0"}
        if not (
            os.environ.get("GIT_SSH_COMMAND") or os.environ.get("GIT_SSH") or self.ask("config", "core.sshCommand")
        ):
            variables["GIT_SSH_COMMAND"] = "ssh -o BatchMode=yes"
        parts = urlsplit(address)
        if parts.scheme in ("https", "http") and (login := login_for(str(parts.hostname))):
            key = f"credential.{parts.scheme}://{parts.netloc.rpartition('@')[2]}.helper"
            # The empty value drops the user's own helpers, which would store the login.
            config, variables[_LOGIN] = [*config, (key, ""), (key, _HELPER)], login
        self.git(*arguments, tree=tree, config=config, variables=variables)


def as_url(address: str) -> str:
    """`git@host:path` becomes `ssh://git@host/path`."""
    return _SCP_STYLE.sub(r"ssh://\1/", address)


def reason_of(error: KernelwatchError) -> str:
    """What git said, without any credential in an address."""
    return re.sub(r"(?<=://)[^/\s]*@", "", str(error).partition(": ")[2])


def _as_variables(config: Config) -> dict[str, str]:
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(first + len(config))}
    for at, (key, value) in enumerate(config, first):
        variables |= {f"GIT_CONFIG_KEY_{at}": key, f"GIT_CONFIG_VALUE_{at}": value}
    return variables
