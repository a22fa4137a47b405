"""Where a runner can get a package, judged by where this Python got it."""

import json
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from kernelwatch.adoption.addresses import for_runners, has_query, is_remote
from kernelwatch.git_command import ask_git

_TORCH_INDEX = "https://download.pytorch.org/whl"
_TORCH_BUILD = re.compile(r"cu\d+|rocm[\d.]+|xpu")
_ON_TORCH_INDEX = re.compile(r"torch.*|xformers|fbgemm-gpu.*")
_TOOLCHAIN = ("torch", "triton")
_MAIN_CHANNELS = re.compile(r"conda-forge|pkgs/main|defaults")


@dataclass(frozen=True)
class Origin:
    requirement: str
    """For `pip install`. Empty if no runner can get the package."""
    index: str = ""
    """The one that has this build, if PyPI does not."""
    advice: str = ""


def find_origin(wanted: Requirement, root: Path, is_known: bool) -> Origin:
    """`is_known` says that the name is a package's on PyPI, or that the project declares it."""
    name = wanted.name + (f"[{','.join(sorted(wanted.extras))}]" if wanted.extras else "")
    marker = f" ; {wanted.marker}" if wanted.marker else ""
    installed = installed_version(wanted.name)
    if wanted.url:
        found = from_address(name, wanted.url, root)
    elif installed is None or not wanted.specifier.contains(installed, prereleases=True):
        return Origin(str(wanted))
    else:
        found = _as_installed(name, metadata.distribution(wanted.name), installed, root, is_known)
    return replace(found, requirement=found.requirement + marker) if found.requirement else found


def installed_version(name: str) -> Version | None:
    with suppress(metadata.PackageNotFoundError, InvalidVersion):
        return Version(metadata.version(name))
    return None


def installed_address(distribution: metadata.Distribution) -> str:
    """By pip's record, in the form that pip takes. Empty if it came from an index."""
    origin: dict[str, Any] = json.loads(distribution.read_text("direct_url.json") or "{}")
    address = str(origin.get("url", ""))
    if checkout := origin.get("vcs_info"):
        # pip 23.2 refuses a named requirement whose git URL has no host.
        address = f"{checkout['vcs']}+{address.replace('file:///', 'file://localhost/')}@{checkout['commit_id']}"
    return address + (f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else "")


def from_address(name: str, address: str, root: Path) -> Origin:
    if is_remote(address):
        advice = f"left the query out of the address of {name}, as it may be a credential" if has_query(address) else ""
        return Origin(f"{name} @ {for_runners(address)}", advice=advice)
    parts = urlsplit(address)
    location, commit = parts.path, ""
    if parts.scheme.startswith("git+") and "@" in location:
        location, _, commit = location.rpartition("@")
    path = Path(unquote(location), *re.findall(r"subdirectory=([^&]+)", parts.fragment))
    if parts.scheme.endswith("file") and not commit and _is_checked_out(path, root):
        return Origin(f"./{path.resolve().relative_to(root)}{''.join(name.partition('[')[1:])}")
    if parts.scheme.endswith("file") and (pushed := _pushed_address(path, commit or "HEAD")):
        has_edits = not commit and ask_git(path, "status", "--porcelain", "--untracked-files=no", ".")
        advice = f"the runners get {name} without your uncommitted edits in {path}" if has_edits else ""
        return Origin(f"{name} @ {pushed}", advice=advice)
    remedy = "push it to a server or commit a wheel of it, and add that to the last `pip install`"
    return Origin("", advice=f"left out {name}, as a runner cannot reach {path}; {remedy}")


def _as_installed(name: str, found: metadata.Distribution, version: Version, root: Path, is_known: bool) -> Origin:
    canonical = canonicalize_name(found.name)
    if (found.read_text("INSTALLER") or "").strip() == "conda":
        return _from_conda(name, canonical, version, is_known)
    address = installed_address(found)
    if not address:
        return _from_index(name, canonical, version)
    origin = from_address(name, address, root)
    # No job has the hours to build torch.
    is_torch_source = canonical == "torch" and not urlsplit(address).path.endswith(".whl")
    if canonical not in _TOOLCHAIN or (origin.requirement and not is_torch_source):
        return origin
    return _nearest_release(name, version) if is_torch_source else _from_index(name, canonical, version)


def _from_index(name: str, canonical: str, version: Version) -> Origin:
    if version.local and _TORCH_BUILD.fullmatch(version.local) and _ON_TORCH_INDEX.fullmatch(canonical):
        if not version.is_devrelease:
            return Origin(f"{name}=={version}", f"{_TORCH_INDEX}/{version.local}")
        advice = f"{name} {version} is a nightly build, which its index drops after about two months; renew it by then"
        return Origin(f"{name}=={version}", f"{_TORCH_INDEX}/nightly/{version.local}", advice)
    if version.is_prerelease and (version.local or _ON_TORCH_INDEX.fullmatch(canonical)):
        return _nearest_release(name, version)
    # The runners have a GPU, whatever this machine has.
    if version.local in (None, "cpu"):
        return Origin(f"{name}=={version.public}")
    if version.local.startswith("git"):
        return _nearest_release(name, version)
    advice = f"PyPI has no {name} {version}, so the runners get {version.public}; for your build, give its address"
    return Origin(f"{name}=={version.public}", advice=advice)


def _nearest_release(name: str, version: Version) -> Origin:
    """The version of a build from source is often that of a release to come."""
    advice = (
        f"no runner can install your build of {name}, {version}, so they get the latest release up to "
        f"{version.base_version}; pin a release, or give the address of a wheel"
    )
    return Origin(f"{name}<={version.base_version}", advice=advice)


def _from_conda(name: str, canonical: str, version: Version, is_known: bool) -> Origin:
    """On PyPI, the name of a package from another channel may be somebody else's."""
    pin = f"{name}=={version.public}"
    records = (path for path in Path(sys.prefix).glob("conda-meta/*.json") if _conda_name(path) == canonical)
    is_common = any(_MAIN_CHANNELS.search(str(json.loads(path.read_bytes()).get("channel"))) for path in records)
    if canonical in _TOOLCHAIN:
        return _from_index(name, canonical, version)
    if is_known or is_common:
        return Origin(pin, advice=f"{name} came from conda; if PyPI lacks {pin}, install it in a step of its own")
    remedy = f"if PyPI has the same package, add {pin} to the last `pip install`, or else install it with conda"
    return Origin("", advice=f"left out {name}, which came from conda; {remedy}")


def _conda_name(record: Path) -> str:
    return canonicalize_name(record.name.rsplit("-", 2)[0])


def _is_checked_out(path: Path, root: Path) -> bool:
    """Whether a checkout of the repository has it."""
    inside = path.resolve().is_relative_to(root)
    return inside and bool(ask_git(root, "ls-files", "--recurse-submodules", "--", str(path.resolve())))


def _pushed_address(folder: Path, revision: str) -> str:
    """That of a clone's commit on a server. Empty if no remote is known to have it."""
    if not folder.is_dir() or not ask_git(folder, "ls-files", "--", "."):
        return ""
    commit = ask_git(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    inner = ask_git(folder, "rev-parse", "--show-prefix").rstrip("/")
    for remote in ask_git(folder, "remote").splitlines():
        address = ask_git(folder, "config", f"remote.{remote}.url")
        if is_remote(address) and ask_git(folder, "for-each-ref", "--contains", commit, f"refs/remotes/{remote}"):
            return f"git+{for_runners(address)}@{commit}" + (inner and f"#subdirectory={inner}")
    return ""
