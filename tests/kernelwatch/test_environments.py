"""Projects that must be built, and comparisons of two Pythons. No test here needs a package index."""

import ast
import json
import shutil
import sysconfig
import venv
from pathlib import Path

import pytest

import kernelwatch

EXTENSION = """
    #include <Python.h>

    static struct PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "native"}};

    PyMODINIT_FUNC PyInit_native(void) {{
        PyObject *module = PyModule_Create(&definition);
        PyModule_AddIntConstant(module, "COST", {cost});
        return module;
    }}
"""
SETUP = """
    import subprocess
    from setuptools import Extension, setup

    version = subprocess.check_output(["git", "describe", "--tags", "--abbrev=0"], text=True).strip()
    setup(name="toy", version=version, packages=["toy"], package_dir={"": "src"},
          ext_modules=[Extension("toy.native", ["native.c"])])
"""


@pytest.fixture
def compiled(toy, monkeypatch):
    """A project with a C extension, whose asv configuration lies in a folder of its own."""
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    # What asv installs in a new environment is then found to be there already.
    monkeypatch.setenv("ASV_PYTHONPATH", sysconfig.get_path("purelib"))
    shutil.rmtree(toy.root / "benchmarks")
    (toy.root / "asv.conf.json").unlink()
    toy.define("")
    toy.write("setup.py", SETUP)
    toy.write("native.c", EXTENSION.format(cost=100))
    toy.write("bench/benchmarks/__init__.py", "")
    suite = "import os\nfrom toy import native\ndef track_cost(): return native.COST * int(os.environ.get('TIMES', 1))"
    toy.write("bench/benchmarks/suite.py", suite)

    def configure(**settings):
        toy.write("bench/asv.conf.json", json.dumps({"version": 1, "project": "toy", "repo": ".."} | settings))
        toy.commit()
        toy.git("tag", "1.0")
        toy.write("native.c", EXTENSION.format(cost=110))

    return configure


@pytest.mark.slow
def test_asv_builds_each_side_in_the_projects_own_kind_of_environment(toy, compiled, gate):
    build = "python -m pip wheel --no-deps --no-build-isolation -w {build_cache_dir} {build_dir}"
    compiled(environment_type="virtualenv", build_command=[build], matrix={"env_nobuild": {"TIMES": ["2", "3"]}})
    done = gate()
    values = {row["environment"].rpartition("-")[2]: (row["base"], row["head"]) for row in done.rows.values()}
    assert values == {"TIMES2": (200, 220), "TIMES3": (300, 330)}
    assert done.context["head"]["environment"].startswith("virtualenv-py")
    assert toy.git("status", "--short") == "M native.c"

    # The environments are kept, but not the last working tree's build.
    toy.write("native.c", "not C")
    done = gate()
    assert (done.returncode, done.verdicts) == (1, {"(build)": "failed"})
    assert "native.c" in done.rows["(build)"]["trace"]


@pytest.mark.slow
def test_each_side_is_built_by_its_own_commands(toy, compiled, gate):
    def installing(cost):
        script = f"import site; print('COST = {cost}', file=open(site.getsitepackages()[0] + '/built.py', 'w'))"
        return {"build_command": [], "uninstall_command": [], "install_command": [f'python -c "{script}"']}

    toy.write("bench/benchmarks/suite.py", "import built\ndef track_cost(): return built.COST")
    compiled(environment_type="virtualenv", **installing(1))
    settings = json.loads((toy.root / "bench/asv.conf.json").read_text())
    toy.write("bench/asv.conf.json", json.dumps(settings | installing(2)))
    assert gate().rows["track_cost"]["ratio"] == pytest.approx(2)


@pytest.mark.slow
def test_in_an_existing_environment_each_side_is_built_beside_it(toy, compiled, gate):
    compiled(environment_type="existing")
    done = gate()
    assert [done.rows["track_cost"][side] for side in ("base", "head")] == [100, 110]
    assert "--config bench/asv.conf.json" in (toy.root / ".kernelwatch/gate/report.md").read_text()

    toy.write("loose.py", "")
    toy.write("bench/benchmarks/__init__.py", f"import sys; sys.path.append({str(toy.root)!r}); import loose")
    assert "not from the commit being measured" in gate().rows["track_cost"]["note"]


def test_a_base_that_does_not_build_is_no_verdict(toy, cli):
    toy.declare_plain("def track_cost(): return 1")
    toy.configure(source_dirs=["elsewhere"])
    toy.commit()
    done = cli("gate", "HEAD")
    assert done.returncode == 2
    assert "HEAD has no files in source_dirs (elsewhere)" in done.stderr


def test_two_environments_are_compared_on_one_commit(toy, gate, tmp_path):
    for name, cost in {"old": 100, "new": 105}.items():
        venv.create(tmp_path / name, symlinks=True)
        (next(tmp_path.glob(f"{name}/lib/*/site-packages")) / "library.py").write_text(f"COST = {cost}")
    toy.define("")
    toy.declare_plain("import library\ndef track_cost(): return library.COST")
    toy.commit()
    done = gate("HEAD", "--base-env", tmp_path / "old", "--head-env", f"existing:{tmp_path}/new/bin/python")
    assert (done.returncode, done.rows["track_cost"]["ratio"]) == (1, pytest.approx(1.05))
    assert f"--base-env {tmp_path}/old" in (toy.root / ".kernelwatch/gate/report.md").read_text()


@pytest.mark.parametrize(("spec", "cause"), [("./absent", "neither a Python"), ("nix", "Unknown environment type")])
def test_an_environment_that_cannot_be_had_is_named(toy, cli, spec, cause):
    toy.commit()
    done = cli("gate", "HEAD", "--env", spec)
    assert done.returncode == 2
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("kind", "remedy"),
    [("conda", "conda is not installed"), ("mamba", "--env rattler"), ("rattler", "pip install py-rattler")],
)
def test_a_missing_maker_of_environments_comes_with_the_remedy(toy, cli, monkeypatch, tmp_path, kind, remedy):
    (tmp_path / "git").symlink_to(shutil.which("git"))
    toy.configure(environment_type=kind)
    toy.commit()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CONDA_EXE", raising=False)
    done = cli("gate", "HEAD")
    assert done.returncode == 2
    assert remedy in done.stderr and "--env virtualenv" in done.stderr


def test_what_runs_in_a_projects_environment_is_written_for_python_3_8():
    package = Path(kernelwatch.__file__).parent
    files = [*package.glob("portable/**/*.py"), *package.glob("worker/*.py"), package / "errors.py"]
    assert all(ast.parse(file.read_text(), feature_version=(3, 8)) for file in files)
