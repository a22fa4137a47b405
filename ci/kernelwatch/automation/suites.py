"""The benchmark suite as it was at a commit. Today's suite may import code that the commit lacks."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from kernelwatch.gate.checkout import copy_suite
from kernelwatch.gate.edits import edited_files
from kernelwatch.gate.git import Revision
from kernelwatch.gate.repository import NotFetched
from kernelwatch.project import Project


@contextmanager
def suite_at(project: Project, commit: str) -> Iterator[Path]:
    """Yields its folder. That is the working tree's, if the commit has the same suite or none."""
    if not edited_files(project, Revision(commit, commit), project.benchmark_dir):
        yield project.benchmark_dir
        return
    with TemporaryDirectory() as scratch:
        suite = None
        # asv then fails to check the commit out, and stores that.
        with suppress(NotFetched):
            suite = copy_suite(project, commit, Path(scratch, "source").resolve())
        yield suite or project.benchmark_dir
