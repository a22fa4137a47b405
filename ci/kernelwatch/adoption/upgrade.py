"""Offers a patch that brings an earlier release's workflows up to date, with the user's edits. It changes no file."""

import re
from collections.abc import Iterator, Mapping
from difflib import unified_diff
from pathlib import Path

from kernelwatch.adoption.blocks import repeated_keys
from kernelwatch.adoption.job_merge import MergedWorkflow, merge_workflow, runner_of, take_schedule
from kernelwatch.adoption.merge import BETWEEN, OURS, YOURS, Lines
from kernelwatch.adoption.workflows import DAILY, HISTORY, SETUP, STAMP, first_version
from kernelwatch.report.text import counted
from kernelwatch.results.atomic import replacing, write_text

PATCH = ".kernelwatch/upgrade/workflows.patch"
_RUNS_KERNELWATCH = re.compile(r"\bkernelwatch (gate|diff|ci) [\w\"]")
_INSTALLS_KERNELWATCH = re.compile(r"^ *pip install .*kernelwatch ?(@|==)[^\r\n]*", re.MULTILINE)


def offer_upgrade(root: Path, files: Mapping[str, str], branch: str) -> list[str]:
    """Returns what to tell the user. `files` are those that `init` would write today."""
    earlier = first_version(branch)
    present = {name: _read(root / name) for name in earlier if name in files and (root / name).is_file()}
    outdated = {name: text for name, text in present.items() if _RUNS_KERNELWATCH.search(text) and STAMP not in text}
    if not outdated:
        return []

    patch, advice = [], []
    for name, text in outdated.items():
        old, users = earlier[name].splitlines(), _lines(text)
        if name == HISTORY and not (root / DAILY).exists():
            old, (users, schedule) = take_schedule(old)[0], take_schedule(users)
            if schedule:
                patch.append(_diff(DAILY, None, _daily(files[DAILY], schedule, runner_of(users, "publish"))))
            else:
                advice.append(f"the patch adds no {Path(DAILY).name}, as it found no schedule in {name}")
        merged = merge_workflow(old, users, files[name].splitlines())
        end = "\r\n" if "\r\n" in text else "\n"
        patch.append(_diff(name, text, "".join(line + end for line in merged.lines)))
        advice += _left_to_do(name, merged)
    if setup := _upgraded_setup(root, files[SETUP]):
        patch.append(setup)
    elif (root / SETUP).exists():
        advice.append(f"make sure that {SETUP} installs this version of kernelwatch, which the new workflows need")

    write_text((root / PATCH).with_name(".gitignore"), "*\n")
    with replacing(root / PATCH) as draft:
        draft.write_bytes("".join(patch).encode(errors="surrogateescape"))
    names = ", ".join(Path(name).name for name in outdated)
    how = f"to bring them up to date and keep your edits, read {PATCH}, and run `git apply {PATCH}` in {root}"
    return [f"an earlier release wrote {names}; they still work", how, *advice]


def _daily(fresh: str, schedule: Lines, runner: Lines) -> str:
    """With the history's schedule, and the runner of its hosted jobs."""
    lines = fresh.splitlines()
    for default, users in (take_schedule(lines)[1], schedule), (runner_of(lines, "start"), runner):
        at = lines.index(default[0])
        lines[at : at + len(default)] = users or default
    return "".join(f"{line}\n" for line in lines)


def _left_to_do(name: str, merged: MergedWorkflow) -> Iterator[str]:
    if conflicts := merged.lines.count(YOURS):
        yield f"then settle {counted(conflicts, 'conflict')} with your edits, at <<<<<<< in {name}"
    with_ours = re.sub(f"{YOURS}\n.*?{BETWEEN}\n|\n{OURS}", "", "\n".join(merged.lines), flags=re.DOTALL)
    for key in repeated_keys(with_ours):
        yield f"then keep one `{key}` where {name} has both yours and kernelwatch's"
    if merged.unprepared:
        yield f"then copy your jobs' container, variables and setup steps to {', '.join(merged.unprepared)} in {name}"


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
