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


def make(target, folder, failing=None, missing=None, **variables):
    """Runs the Makefile with stand-ins for its tools."""
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, folder)
    tools = [f".venv/bin/{name}" for name in ("python", "pytest", "ruff", "mypy", "lint-imports")]
    for path in map(Path, [*tools, ".tools/bin/biome", ".ci/micromamba"]):
        if path.name != missing:
            write_script(folder / path, f"echo {path.name} has run; exit {int(path.name == failing)}")
    (folder / ".venv/.installed").touch()
    env = {"PATH": os.environ["PATH"]} | variables
    return subprocess.run(["make", target], cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.parametrize("failing", [None, "pytest", "ruff", "mypy", "lint-imports", "biome"])
def test_make_test_fails_if_the_tests_or_any_linter_does_and_shows_both(tmp_path, failing):
    done = make("test", tmp_path, failing)
    assert (done.returncode != 0) == bool(failing), done.stderr
    assert "pytest has run" in done.stdout and f"{failing or 'biome'} has run" in done.stdout


def test_lint_without_biome_says_so_and_never_passes_in_ci(tmp_path):
    done = make("lint", tmp_path, missing="biome")
    assert done.returncode == 0 and "NOT linted" in done.stdout
    done = make("lint", tmp_path, missing="biome", CI="true")
    assert done.returncode != 0 and "micromamba has run" in done.stdout


@pytest.mark.parametrize(
    ("source", "rule"),
    [
        ("export const one = 1;", None),
        ("export const one = stranger;", "noUndeclaredVariables"),
        ('import { two } from "./other.js";\n\nexport const one = 1;', "noUnusedImports"),
        ("export const one = location.hash;", "noRestrictedGlobals"),
    ],
)
def test_biome_refuses_a_script_that_hides_what_it_uses(program, tmp_path, source, rule):
    shutil.copy(ROOT / "biome.json", tmp_path)
    (tmp_path / "dashboards").mkdir()
    (tmp_path / "dashboards/other.js").write_text("export const two = 2;\n")
    (tmp_path / "dashboards/page.js").write_text(f"{source}\n")
    done = subprocess.run([program("biome"), "ci"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode != 0) == bool(rule), done.stderr
    assert not rule or rule in done.stdout + done.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the pinned release is for x86-64")
def test_a_download_that_is_not_the_pinned_micromamba_is_never_run(tmp_path):
    for name in ("bash", "chmod", "curl", "mktemp", "rm", "sha256sum", "uname"):
        (tmp_path / name).symlink_to(shutil.which(name))
    write_script(tmp_path / "download", "echo it has run")
    env = {"PATH": str(tmp_path), "MICROMAMBA_URL": (tmp_path / "download").as_uri()}
    done = subprocess.run([ROOT / ".ci/micromamba", "--version"], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "has the SHA-256" in done.stderr
