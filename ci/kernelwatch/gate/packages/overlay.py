"""Installs packages in a folder of the cache, which goes ahead of the environment's own on the import path.

The folder is a virtual environment that sees the user's packages. So pip adds only what differs, and it never
uninstalls from outside the environment that it runs in.
"""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import date
from itertools import groupby
from pathlib import Path

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.logins import logins
from kernelwatch.gate.logs import read_from
from kernelwatch.gate.packages.choice import Choice, Want
from kernelwatch.gate.packages.installed import Installed, Inventory, take_inventory
from kernelwatch.portable.cache import cache_folder

MOST_KEPT = 4
"""With CUDA's libraries, each can take several gigabytes."""
_DONE, _SCRIPTS, _KEY_LENGTH = "done", "scripts", 16
_OF_THE_ENVIRONMENT = re.compile(r"(python|pypy|pip|activate|deactivate).*")
_VARIABLE = re.compile(r"\$\{(\w+):\+\$\1@\}|\$\{(\w+)\}|\$(\w+)")


class NotInstalled(KernelwatchError):
    pass


@dataclass(frozen=True)
class Overlay:
    folder: Path
    site: Path

    @classmethod
    def named(cls, key: str, inventory: Inventory) -> "Overlay":
        folder = cache_folder("packages", key.rjust(_KEY_LENGTH, "0"))
        kind = "pypy" if inventory.markers["implementation_name"] == "pypy" else "python"
        return cls(folder, folder / f"lib/{kind}{inventory.markers['python_version']}/site-packages")

    @property
    def python(self) -> str:
        return str(self.folder / "bin/python")

    @property
    def scripts(self) -> Path:
        return self.folder / _SCRIPTS

    @property
    def import_path(self) -> list[str]:
        """Python reads `.pth` files only in its own site-packages."""
        lines = (line.strip() for file in sorted(self.site.glob("*.pth")) for line in file.read_text().splitlines())
        return [str(self.site), *(str(self.site / line) for line in lines if line and (self.site / line).is_dir())]

    def packages(self, inventory: Inventory) -> dict[str, Installed]:
        """Of an inventory that its own Python took."""
        return {name: one for name, one in inventory.packages.items() if Path(one.folder) == self.site}


@dataclass(frozen=True)
class OverlayMaker:
    python: str
    inventory: Inventory
    choice: Choice
    checkout: Path
    """The revision's files, among which pip may be sent to look."""
    variables: Mapping[str, str]
    timeout: float
    log: Path
    announce: Callable[[str], None]

    def make(self, held: ExitStack) -> tuple[Overlay, dict[str, Installed]]:
        """With what it holds. It stays in the cache at least until `held` closes."""
        overlay = Overlay.named(self._key(), self.inventory)
        overlay.folder.parent.mkdir(parents=True, exist_ok=True)
        fcntl.flock(held.enter_context(overlay.folder.with_suffix(".used").open("w")), fcntl.LOCK_SH)
        with overlay.folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (overlay.folder / _DONE).exists():
                self._fill(overlay)
        _evict(overlay.folder.parent)
        return overlay, overlay.packages(self._inventory_of(overlay))

    def _key(self) -> str:
        wanted = [(want.argument, want.options, [ask.content for ask in want.asks]) for want in self.choice.wanted]
        installed = sorted((name, one.label, one.folder) for name, one in self.inventory.packages.items())
        day = any("--upgrade" in want.options for want in self.choice.wanted) and date.today()
        key = self.python, installed, wanted, [want.argument for want in self.choice.kept], day
        return hashlib.sha256(ascii(key).encode()).hexdigest()[:_KEY_LENGTH]

    def _fill(self, overlay: Overlay) -> None:
        self.announce(f"installing its own {', '.join(map(str, self.choice.wanted))}")
        shutil.rmtree(overlay.folder, ignore_errors=True)
        try:
            self._create(overlay)
            self._install(overlay)
            if "pip" not in self.inventory.packages:
                self._run(overlay, ["uninstall", "--yes", "pip"], "in a new environment")
            self._link_libraries(overlay)
            overlay.scripts.mkdir()
            for script in (overlay.folder / "bin").iterdir():
                if not _OF_THE_ENVIRONMENT.fullmatch(script.name):
                    (overlay.scripts / script.name).symlink_to(script)
        except BaseException:
            shutil.rmtree(overlay.folder, ignore_errors=True)
            raise
        (overlay.folder / _DONE).touch()

    def _create(self, overlay: Overlay) -> None:
        # An environment that uv has made has no pip to lend.
        has_pip = "pip" in self.inventory.packages
        options = ["--without-pip"] if has_pip else []
        self._call([self.python, "-I", "-m", "venv", *options, str(overlay.folder)], "in a new environment")
        if not has_pip:
            self._run(overlay, ["uninstall", "--yes", "setuptools"], "in a new environment")
        lines = (f"import site; site.addsitedir({folder!a})\n" for folder in self.inventory.path)
        (overlay.site / "environment.pth").write_text("".join(lines))
        if (settings := Path(self.inventory.prefix, "pip.conf")).is_file():
            (overlay.folder / "pip.conf").symlink_to(settings)

    def _install(self, overlay: Overlay) -> None:
        # What is installed without its dependencies is meant to replace one of another package's.
        ordered = sorted(self.choice.wanted, key=lambda want: ("--no-deps" in want.options, want.options))
        for options, group in groupby(ordered, key=lambda want: want.options):
            wanted = list(group)
            together = [*wanted, *([] if "--upgrade" in options else self._dependents(wanted))]
            try:
                self._pip_install(overlay, together, options)
            except NotInstalled:
                if len(together) == 1:
                    raise
                # The project may override a pin on purpose, which pip refuses in one command.
                for want in wanted:
                    self._pip_install(overlay, [want], options)
        # pip takes any build of the right version to be enough, and one package may have displaced another.
        for want in self._unmet(overlay, ordered):
            is_other_build = want.refused_build or any(ask.build for ask in want.asks)
            self._pip_install(
                overlay, [want], [*want.options, "--force-reinstall", *([] if is_other_build else ["--no-deps"])]
            )
        if displaced := [want.name for want in self._unmet(overlay, self.choice.kept)]:
            self._run(overlay, ["uninstall", "--yes", *displaced], ", ".join(displaced))
        # An index may have its own label for a build, and an address may have been redirected.
        found = self._inventory_of(overlay)
        for want in self._unmet(overlay, ordered):
            if want.name not in overlay.packages(found):
                raise NotInstalled(f"cannot install {want}: pip has put it elsewhere, as its configuration may ask")

    def _dependents(self, wanted: Sequence[Want]) -> list[Want]:
        """Such as torchvision, which must move with torch."""
        names = {want.name for want in wanted}
        needs = ((want, self.inventory.needs(want.name)) for want in self.choice.kept)
        limiting = [want for want, needed in needs if any(needed[name].specifier for name in names & needed.keys())]
        return [want for want in limiting if not any(ask.is_exact for ask in want.asks)]

    def _unmet(self, overlay: Overlay, wanted: Sequence[Want]) -> list[Want]:
        found = self._inventory_of(overlay)
        own = overlay.packages(found)
        is_there = {want.name for want in wanted if want.name in own and any(ask.content for ask in want.asks)}
        # These may have been installed under another name than was guessed.
        addressed = (want for want in wanted if any(ask.is_bare_address for ask in want.asks))
        is_there |= {want.name for want in addressed if any(map(want.is_met_by, own.values()))}
        return [
            want for want in wanted if want.name not in is_there and not want.is_met_by(found.packages.get(want.name))
        ]

    def _link_libraries(self, overlay: Overlay) -> None:
        """torch finds CUDA's libraries by a path relative to its own, so both must seem to lie in one folder."""
        found = self._inventory_of(overlay)
        own = set(overlay.packages(found))
        new_libraries = {name for name in own if name.startswith("nvidia-")}
        users = {name for name in found.packages if new_libraries & found.needs(name).keys()}
        libraries = {name for name in found.with_needs(own | users) if name.startswith("nvidia-")}
        if not (linked := sorted((users | libraries) - own)):
            return
        for package in map(self._inventory_of(overlay, linked).packages.__getitem__, linked):
            for name in package.files:
                is_metadata = Path(name).parts[0].endswith((".dist-info", ".egg-info"))
                if not (name.startswith(("..", "/")) or is_metadata or os.path.lexists(overlay.site / name)):
                    (overlay.site / name).parent.mkdir(parents=True, exist_ok=True)
                    (overlay.site / name).symlink_to(Path(package.folder, name))

    def _inventory_of(self, overlay: Overlay, with_files: Sequence[str] = ()) -> Inventory:
        return take_inventory(overlay.python, self._variables, with_files)

    @property
    def _variables(self) -> dict[str, str]:
        """The user's PYTHONPATH would come before what is installed. Its folders are in `environment.pth`."""
        kept = {name: value for name, value in self.variables.items() if name not in ("PYTHONPATH", "PIP_TARGET")}
        return kept | logins() | {"PIP_USER": "0", "GIT_TERMINAL_PROMPT": "0"}

    def _pip_install(self, overlay: Overlay, wanted: Sequence[Want], options: Sequence[str]) -> None:
        words = [*options, "--", *(want.argument for want in wanted)]
        # With a prefix, pip refuses a `target` in its configuration, which would be a folder of the user's.
        arguments = ["install", "--prefix", str(overlay.folder), "--no-warn-script-location", *self._expanded(words)]
        self._run(overlay, arguments, ", ".join(map(str, wanted)))

    def _expanded(self, words: Sequence[str]) -> Iterator[str]:
        def value(use: re.Match[str]) -> str:
            found = self._variables.get(use[use.lastindex or 0], "")
            return f"{found}@" if found and use[1] else found

        return (_VARIABLE.sub(value, word) for word in words)

    def _run(self, overlay: Overlay, arguments: Sequence[str], what: str) -> None:
        self._call([overlay.python, "-I", "-m", "pip", "--no-input", "--disable-pip-version-check", *arguments], what)

    def _call(self, command: Sequence[str], what: str) -> None:
        """The log gets the output only once the logins are out of it."""
        try:
            done = subprocess.run(
                command,
                cwd=self.checkout,
                env=self._variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=self.timeout,
            )
        except subprocess.TimeoutExpired as error:
            raise NotInstalled(f"cannot install {what}: it took over {self.timeout:g} s") from error
        output = done.stdout.decode(errors="replace")
        for login in filter(None, logins().values()):
            output = output.replace(login.rpartition(":")[2] or login, "****")
        with self.log.open("a", errors="backslashreplace") as log:
            start = log.tell()
            log.write(output)
        if done.returncode:
            errors = re.findall(r"^ERROR: (.*)", output, re.MULTILINE) or output.strip().splitlines()[-1:] or [""]
            reason = textwrap.shorten(errors[0], 200, break_on_hyphens=False)
            raise NotInstalled(f"cannot install {what}: {reason}", read_from(self.log, start))


def _evict(top: Path) -> None:
    """Those that were used longest ago, unless a run is using them."""
    marks = [mark for mark in top.glob("*.used") if mark.with_suffix("").is_dir()]
    for mark in sorted(marks, key=lambda mark: mark.stat().st_mtime, reverse=True)[MOST_KEPT:]:
        with suppress(OSError), mark.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            (mark.with_suffix("") / _DONE).unlink(missing_ok=True)
            shutil.rmtree(mark.with_suffix(""))
