"""The packages that a Python has, by its own account."""

import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from kernelwatch.errors import KernelwatchError

# For Python 3.8 or later. The first of a name is the one that is imported.
_PROBE = """
import json, os, platform, re, sys, sysconfig
from importlib import metadata
del sys.path[0]
packages = {}
for found in metadata.distributions():
    fields = found.metadata
    name = re.sub(r"[-_.]+", "-", fields.get("Name") or "").lower() if fields else ""
    if name and name not in packages:
        origin = json.loads(found.read_text("direct_url.json") or "{}")
        checkout = origin.get("vcs_info", {})
        tops = re.findall(r"^\\w+(?=/|\\.py,|\\.[\\w.-]*so,)", found.read_text("RECORD") or "", re.M)
        packages[name] = {
            "version": fields.get("Version") or "",
            "folder": str(found.locate_file("")),
            "requires": found.requires or [],
            "modules": sorted({*tops, *(found.read_text("top_level.txt") or "").split()}),
            "url": origin.get("url", ""),
            "commit": checkout.get("commit_id", ""),
            "revision": checkout.get("requested_revision", ""),
            "files": list(map(str, found.files or [])) if name in sys.argv[1:] else [],
        }
markers = {
    "python_version": "%d.%d" % sys.version_info[:2],
    "python_full_version": platform.python_version(),
    "implementation_name": sys.implementation.name,
    "platform_python_implementation": platform.python_implementation(),
}
path = [folder for folder in sys.path if os.path.isdir(folder)]
print("\\n" + json.dumps({"packages": packages, "markers": markers, "path": path, "prefix": sys.prefix}))
"""


class Installed(Struct, frozen=True):
    version: str
    folder: str
    requires: list[str]
    modules: list[str]
    url: str
    """Empty if it came from an index."""
    commit: str
    revision: str
    """The name by which `commit` was asked for."""
    files: list[str]
    """Only on request."""

    @property
    def label(self) -> str:
        return f"{self.version} ({self.commit[:8]})" if self.commit else self.version


class Inventory(Struct, frozen=True):
    packages: dict[str, Installed]
    markers: dict[str, str]
    """Those in which it may differ from this Python."""
    path: list[str]
    prefix: str

    def applies(self, requirement: Requirement, extra: str = "") -> bool:
        return requirement.marker is None or requirement.marker.evaluate({**self.markers, "extra": extra})

    def needs(self, name: str, extra: str = "") -> dict[str, Requirement]:
        found: dict[str, Requirement] = {}
        for text in self.packages[name].requires if name in self.packages else ():
            with suppress(InvalidRequirement):
                if self.applies(requirement := Requirement(text), extra):
                    found[canonicalize_name(requirement.name)] = requirement
        return found

    def extra_needs(self, requirement: Requirement) -> dict[str, Requirement]:
        """What its extras add to the needs of the installed version."""
        name = canonicalize_name(requirement.name)
        needs = (item for extra in requirement.extras for item in self.needs(name, extra).items())
        return {other: need for other, need in needs if not self.applies(need)}

    def with_needs(self, names: Iterable[str]) -> set[str]:
        """Of these and all that they need, those that are installed."""
        found, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) in self.packages and name not in found:
                found.add(name)
                pending += self.needs(name)
        return found


def take_inventory(python: str, variables: Mapping[str, str], with_files: Sequence[str] = ()) -> Inventory:
    command = [python, "-B", "-c", _PROBE, *with_files]
    done = subprocess.run(command, cwd="/", env=variables, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise KernelwatchError(f"cannot list the packages of {python}", done.stderr.decode(errors="replace"))
    return msgspec.json.decode(done.stdout.splitlines()[-1], type=Inventory)
