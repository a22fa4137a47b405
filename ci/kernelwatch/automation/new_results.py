"""The folder of new results that the GPU job uploads, and the job with write access publishes.

It is laid out as a results folder. Pull requests run on the GPU job's machine too, so each file is checked.
"""

import shutil
from collections.abc import Callable
from pathlib import Path

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.asv_file import Catalog, Unreadable, parse_object, parse_result, read_bytes
from kernelwatch.results.atomic import replacing
from kernelwatch.results.confirmations import CONFIRMATIONS, VERDICT_SUFFIX
from kernelwatch.results.details import SUFFIX, read_details
from kernelwatch.results.folder import LISTING, MACHINE
from kernelwatch.results.register import REGISTER, read_register
from kernelwatch.results.verdict import read_verdict


def copy_results(results: Path, commit: str, out: Path) -> list[Path]:
    """Copies the files of `commit` to `out`, and returns its result files."""
    found = list(results.glob(f"*/{commit[:8]}-*.json"))
    for result in found:
        # The result comes last, so that a cancelled run never leaves one without the files that describe it.
        descriptions = results / REGISTER, results / LISTING, result.with_name(MACHINE), result.with_suffix(SUFFIX)
        for path in (*descriptions, result):
            if path.is_file():
                with replacing(out / path.relative_to(results)) as draft:
                    shutil.copyfile(path, draft)
    return found


def publishable_files(folder: Path, warn: Callable[[str], None]) -> dict[str, int]:
    """The paths in `folder` that belong on the results branch. An invalid file gets a warning, and is left out.

    Each comes with the time at which it was measured, in seconds; 0 if it is not a result.
    """
    if not folder.is_dir():
        raise KernelwatchError(f"{folder} is not a folder of results")
    files = {}
    for path in sorted([*folder.glob(LISTING), *folder.glob(REGISTER), *folder.glob("[!.]*/[!.]*")]):
        name = path.relative_to(folder).as_posix()
        try:
            if not name.isprintable() or path.resolve() != folder.resolve() / name:
                raise Unreadable("it is a link, or has an odd name")
            files[name] = _checked_time(path)
        except (Unreadable, KernelwatchError, OSError) as reason:
            warn(f"{path} is not published: {reason}")
    # A run that was cut short may leave a details file without its result.
    orphans = {name for name in files if name.endswith(SUFFIX) and f"{name.removesuffix(SUFFIX)}.json" not in files}
    return {name: measured for name, measured in files.items() if name not in orphans}


def _checked_time(path: Path) -> int:
    content = read_bytes(path)
    if path.name in (LISTING, MACHINE):
        parse_object(content)
    elif path.name == REGISTER:
        read_register(path.parent)
    elif path.suffix == ".json":
        header = parse_result(content, Catalog()).header
        return (header.measured or header.date or 0) // 1000
    elif path.suffix == SUFFIX:
        read_details(path)
    elif path.suffix == VERDICT_SUFFIX and path.parent.name == CONFIRMATIONS:
        read_verdict(path)
    else:
        raise Unreadable("it is not a kind of file that the branch holds")
    return 0
