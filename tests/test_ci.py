"""The scripts that run the tests."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.mark.parametrize("failing", [None, "pytest", "ruff", "mypy", "lint-imports"])
def test_make_test_fails_if_the_tests_or_any_linter_does_and_shows_both(tmp_path, failing):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    for name in ("python", "pytest", "ruff", "mypy", "lint-imports"):
        write_script(tmp_path / ".venv/bin" / name, f"echo {name} has run; exit {int(name == failing)}")
    (tmp_path / ".venv/.installed").touch()
    env = {"PATH": os.environ["PATH"]}
    done = subprocess.run(["make", "test"], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode != 0) == bool(failing), done.stderr
    assert "pytest has run" in done.stdout and f"{failing or 'lint-imports'} has run" in done.stdout


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the pinned release is for x86-64")
def test_a_download_that_is_not_the_pinned_micromamba_is_never_run(tmp_path):
    for name in ("bash", "chmod", "curl", "mktemp", "rm", "sha256sum", "uname"):
        (tmp_path / name).symlink_to(shutil.which(name))
    write_script(tmp_path / "download", "echo it has run")
    env = {"PATH": str(tmp_path), "MICROMAMBA_URL": (tmp_path / "download").as_uri()}
    done = subprocess.run([ROOT / ".ci/micromamba", "--version"], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "has the SHA-256" in done.stderr
