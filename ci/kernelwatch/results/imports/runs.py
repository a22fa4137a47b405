"""Turns files into runs that can be stored: each with its commit, date, machine and environment."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.asv_file import as_text
from kernelwatch.results.digest import digest
from kernelwatch.results.imported_runs import Origin
from kernelwatch.results.imports.directions import directed, open_units
from kernelwatch.results.imports.files import files_in, read_file
from kernelwatch.results.imports.found import Found, Options
from kernelwatch.results.imports.json_files import ENVIRONMENT
from kernelwatch.results.imports.revisions import Commit, Revisions, hashes_in, is_dirty, parse_date
from kernelwatch.results.imports.storing import Imported
from kernelwatch.results.register import Register, merged, register_of
from kernelwatch.results.store import Run, result_path
from kernelwatch.series import Series

UNKNOWN_MACHINE = "unknown"


def read_runs(paths: Sequence[Path], options: Options, repo: Path, say: Callable[[str], None]) -> list[Imported]:
    """Raises for the first file that cannot be imported, naming it."""
    files, revisions = list(files_in(paths)), Revisions(repo)
    revisions.look_up(text for path in files for text in hashes_in(path))
    placer = _Placer(options, revisions, repo)
    imports: list[Imported] = []
    register: Register = {}
    read: dict[Path, list[Found]] = {}
    for path in files:
        with _naming(path):
            read[path] = read_file(path, options, revisions)
    units = open_units(found for runs in read.values() for found in runs)
    for path, given in read.items():
        with _naming(path):
            runs = directed(given, options.higher_is_better, units)
            if not runs:
                say(f"{path} holds no results")
            _check_overrides(runs, options)
            revisions.look_up(found.commit for found in runs)
            register = merged(register, register_of((one.series for found in runs for one in found.readings), ""))
            imports += [placer.place(found, path) for found in runs]
    if not imports:
        raise KernelwatchError("there is nothing to import")
    if placer.not_in_git:
        example = min(placer.not_in_git)[:40]
        say(f"git lacks {len(placer.not_in_git)} of the commits, such as {example}, so their dates order them")
    if placer.own_commits:
        say(f"--commit is not used for files that name another commit, such as {min(placer.own_commits)}")
    return imports


class _Placer:
    def __init__(self, options: Options, revisions: Revisions, repo: Path) -> None:
        self._options, self._revisions, self._repo = options, revisions, repo.resolve()
        self._given = revisions.given(options.commit) if options.commit else None
        self._date = parse_date(options.date) if options.date else None
        self._programs: dict[tuple[str, ...], tuple[str, Path]] = {}
        self.not_in_git: set[str] = set()
        self.own_commits: set[Path] = set()

    def place(self, found: Found, path: Path) -> Imported:
        commit = self._commit(found, path)
        name = self._options.machine or found.machine.get("machine", "")
        machine = {key: as_text(value) for key, value in found.machine.items() if value}
        env = self._options.env or found.env or ENVIRONMENT
        run = Run(machine | {"machine": name or UNKNOWN_MACHINE}, env, commit.name, self._dated(commit, found), "")
        result_path(Path(), run)
        self._check_program(found, run, path)
        origin = self._origin(found, path)
        workloads = {**found.workloads, **self._of_numbered(found, commit)}
        return Imported(run, found.readings, found.versions, workloads, origin, found.content, bool(name))

    def _of_numbered(self, found: Found, commit: Commit) -> dict[Series, str]:
        """Any edit of its file may give a numbered series another case, so the file is its workload."""
        tests = (reading for reading in found.readings if reading.selector in found.numbered)
        files = {reading.series: reading.selector.partition("::")[0] for reading in tests}
        hashes = {file: self._revisions.file_hash(commit, file) for file in set(files.values())}
        return {series: hashes[file][:8] for series, file in files.items() if hashes[file]}

    def _origin(self, found: Found, path: Path) -> Origin:
        """A file in the repository is the same in any clone of it."""
        real, options = path.resolve(), self._options
        where = real.relative_to(self._repo) if real.is_relative_to(self._repo) else real
        columns = sorted(options.columns.items()), options.params, sorted(options.ignored)
        return Origin(str(path), found.kind, digest(where.as_posix()), digest(found.units or options.unit, columns))

    def _commit(self, found: Found, path: Path) -> Commit:
        if found.commit:
            commit, label = self._revisions.named(found.commit), found.commit
        elif in_path := self._in_path(path):
            commit, label = in_path
        elif self._given:
            commit, label = self._given, ""
        else:
            raise KernelwatchError(
                "it names no commit; add --commit REV, or put a hash that git knows in its name or its folder's"
            )
        if not commit.name or not commit.name.isprintable():
            raise KernelwatchError(f"{label!a:.60} is not the name of a commit")
        if (found.is_dirty or is_dirty(label)) and not self._options.allow_dirty:
            raise KernelwatchError(
                f"it was measured with uncommitted changes to {commit.name[:12]}; --allow-dirty imports it all the same"
            )
        if self._given and commit != self._given:
            self.own_commits.add(path)
        return commit

    def _in_path(self, path: Path) -> tuple[Commit, str] | None:
        try:
            return self._revisions.in_path(path)
        except KernelwatchError:
            if not self._given:
                raise
            return None

    def _dated(self, commit: Commit, found: Found) -> int:
        if commit.date is not None:
            return commit.date
        self.not_in_git.add(commit.name)
        if self._date is not None:
            return self._date
        if not found.date:
            raise KernelwatchError(
                f"it has no date, and git does not know its commit {commit.name:.40}; fetch the commit, or add --date"
            )
        return parse_date(found.date)

    def _check_program(self, found: Found, run: Run, path: Path) -> None:
        """Two executables may each have a benchmark of one name, and those are no repeats of each other."""
        if not found.program:
            return
        for reading in found.readings:
            key = run.machine["machine"], run.env, run.commit, reading.series.name
            program, other = self._programs.setdefault(key, (found.program, path))
            if program != found.program:
                raise KernelwatchError(
                    f"its {reading.series.name} is from {found.program}, and that in {other} from {program}; "
                    "import each program's files with a --name of their own"
                )


def _check_overrides(runs: Sequence[Found], options: Options) -> None:
    machines, envs = {found.machine.get("machine", "") for found in runs}, {found.env for found in runs}
    for option, given, own in (("--machine", options.machine, machines), ("--env", options.env, envs)):
        if given and len(names := sorted(own - {""})) > 1:
            raise KernelwatchError(f"it holds results of {names[0]} and of {names[1]}, which {option} would mix")


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except KernelwatchError as error:
        cause = str(error).removeprefix(f"cannot read {path}: ")
        raise KernelwatchError(f"cannot import {path}: {cause}") from error
