"""Offers a patch that brings an earlier release's workflows up to date, with the user's edits. It changes no file."""

import re
from collections.abc import Mapping
from difflib import unified_diff
from pathlib import Path
from typing import NamedTuple

from kernelwatch.adoption.merge import merge
from kernelwatch.adoption.workflows import DAILY, HISTORY, SETUP, STAMP, first_version
from kernelwatch.report.text import counted
from kernelwatch.results.atomic import replacing, write_text

PATCH = ".kernelwatch/upgrade/workflows.patch"
_RUNS_KERNELWATCH = re.compile(r"\bkernelwatch (gate|diff|ci) [\w\"]")
_INSTALLS_KERNELWATCH = re.compile(r"^ *pip install .*kernelwatch ?(@|==)[^\r\n]*", re.MULTILINE)


class Upgrade(NamedTuple):
    added: list[str]
    """New files that work only with the patch, and so are part of it."""
    advice: list[str]


def offer_upgrade(root: Path, files: Mapping[str, str], branch: str) -> Upgrade:
    """`files` are those that `init` would write today."""
    earlier = first_version(branch)
    present = {name: _read(root / name) for name in earlier if name in files and (root / name).is_file()}
    outdated = {name: text for name, text in present.items() if _RUNS_KERNELWATCH.search(text) and STAMP not in text}
    if not outdated:
        return Upgrade([], [])

    patch, advice = [], []
    for name, text in outdated.items():
        merged = merge(earlier[name].splitlines(), _lines(text), files[name].splitlines())
        end = "\r\n" if "\r\n" in text else "\n"
        patch.append(_diff(name, text, "".join(line + end for line in merged.lines)))
        if merged.conflicts:
            advice.append(f"then settle {counted(merged.conflicts, 'conflict')} with your edits, at <<<<<<< in {name}")
    added = [DAILY] if HISTORY in outdated and not (root / DAILY).exists() else []
    patch += [_diff(name, None, files[name]) for name in added]
    if setup := _upgraded_setup(root, files[SETUP]):
        patch.append(setup)
    elif (root / SETUP).exists():
        advice.append(f"make sure that {SETUP} installs this version of kernelwatch, which the new workflows need")

    write_text((root / PATCH).with_name(".gitignore"), "*\n")
    with replacing(root / PATCH) as draft:
        draft.write_bytes("".join(patch).encode(errors="surrogateescape"))
    names = ", ".join(Path(name).name for name in outdated)
    how = f"to bring them up to date and keep your edits, read {PATCH}, and run `git apply {PATCH}` in {root}"
    return Upgrade(added, [f"an earlier release wrote {names}; they still work", how, *advice])


def _upgraded_setup(root: Path, fresh: str) -> str:
    """Only the line that installs kernelwatch changes, as new versions of the other packages would move the history."""
    line = _INSTALLS_KERNELWATCH.search(fresh)
    if not (root / SETUP).is_file() or not line or "--no-index" in line[0] or "file:" in line[0]:
        return ""
    text = _read(root / SETUP)
    found = list(_INSTALLS_KERNELWATCH.finditer(text))
    # A line with more than one requirement is the user's own.
    if len(found) != 1 or not re.fullmatch(r" *pip install (--no-index )?('[^']*'|\"[^\"]*\"|\S+)", found[0][0]):
        return ""
    return _diff(SETUP, text, text.replace(found[0][0].strip(), line[0].strip()))


def _read(path: Path) -> str:
    """Byte for byte, or the patch would not apply."""
    return path.read_bytes().decode(errors="surrogateescape")


def _lines(text: str) -> list[str]:
    return [line.rstrip("\r\n") for line in _with_ends(text.removeprefix("\ufeff"))]


def _with_ends(text: str) -> list[str]:
    return re.findall(r".*\n|.+", text)


def _diff(name: str, before: str | None, after: str) -> str:
    source = "/dev/null" if before is None else f"a/{name}"
    lines = unified_diff(_with_ends(before or ""), _with_ends(after), source, f"b/{name}")
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
