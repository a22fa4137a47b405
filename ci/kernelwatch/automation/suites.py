"""The suite as it was at a commit. Today's may import what that commit lacks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from kernelwatch.gate.checkout import copy_tree
from kernelwatch.gate.edits import edited_files
from kernelwatch.gate.git import Revision, top_of
from kernelwatch.project import Project


@contextmanager
def suite_at(project: Project, commit: str) -> Iterator[Path]:
    """The working tree's, if the commit has the same one or none."""
    if not edited_files(project, Revision(commit, commit), project.benchmark_dir):
        yield project.benchmark_dir
        return
    top = top_of(project.repo)
    folder = os.path.relpath(project.benchmark_dir, top)
    with TemporaryDirectory() as scratch:
        copy_tree(top, commit, Path(scratch, "source"), [folder])
        suite = Path(scratch, "source", folder).resolve()
        yield suite if (suite / "__init__.py").is_file() else project.benchmark_dir
