import json5
import pytest
import yaml

from kernelwatch.adoption import workflows
from kernelwatch.adoption.config import with_plugin
from kernelwatch.project import PLUGIN, find_project


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file() and ".git" not in path.parts}


@pytest.mark.slow
def test_a_new_repository_gets_an_example_that_asv_measures(toy, cli):
    (toy.root / "asv.conf.json").unlink()
    (toy.root.parent / "asv.conf.json").write_text("{}")
    toy.write(".gitignore", "*.pyc")
    toy.git("checkout", "--quiet", "-b", "trunk")
    assert cli("init", "--install", "kernelwatch @ git+https://forge.invalid/it's.git").returncode == 0
    assert find_project(toy.root).source_dirs == ("src",)
    assert (toy.root / ".gitignore").read_text() == "*.pyc\n.asv/\n"
    assert yaml.safe_load((toy.root / ".github/workflows/kernelwatch-history.yml").read_text())[True]["push"] == {
        "branches": ["trunk"]
    }
    assert """@}forge.invalid/it's.git"\n""" in (toy.root / workflows.SETUP).read_text()
    toy.commit()
    done = toy.run("asv", "run", "--quick", "--show-stderr")
    assert done.returncode == 0 and "example.track_softmax" in done.stdout, done.stdout
    assert toy.git("status", "--short") == ""


def test_other_peoples_folders_are_not_taken_for_the_code_or_the_suite(toy, cli):
    for name in "asv.conf.json", "src/toy/clock.py":
        (toy.root / name).unlink()
    for name, text in {"src/kernel.cu": "", "benchmarks/run.py": "raise SystemExit", ".gitignore": "*.json\n"}.items():
        toy.write(name, text)
    assert "git ignores asv.conf.json" in cli("init").stderr
    project = find_project(toy.root)
    assert (project.source_dirs, project.benchmark_dir.name) == ((".",), "asv_benchmarks")
    (project.benchmark_dir / "example.py").rename(project.benchmark_dir / "mine.py")
    assert "example.py" not in cli("init").stderr


def test_an_environment_that_cannot_measure_commits_is_named(toy, cli):
    toy.configure(environment_type="existing")
    toy.commit()
    for done in cli("init"), cli("ci", "measure"):
        assert 'cannot measure commits in an "existing" environment' in done.stderr


def test_nothing_is_overwritten_and_a_second_run_changes_nothing(toy, cli):
    (toy.root / "asv.conf.json").unlink()
    toy.write("perf/asv.conf.json", '// Ours {\n{\n  "repo": "..", // up\n  "benchmark_dir": "cases",\n}\n')
    for name in "perf/cases/__init__.py", ".github/workflows/kernelwatch-gate.yml":
        toy.write(name, "# ours")
    before = contents(toy.root)
    done = cli("init")
    assert "kept .github/workflows/kernelwatch-gate.yml" in done.stderr
    after = contents(toy.root)
    config = toy.root / "perf/asv.conf.json"
    assert {path for path in before if after[path] != before[path]} == {config}
    assert after[config].replace(f'\n    "plugins": ["{PLUGIN}"],'.encode(), b"") == before[config]
    # Its environments are asv's own, which have neither kernelwatch nor torch.
    assert "def time_sort" in (toy.root / "perf/cases/example.py").read_text()
    assert cli("init").returncode == 0 and contents(toy.root) == after


@pytest.mark.parametrize(
    "text", ["{}", '{"a": ["["], // "plugins": [\r\n "plugins": []}', "/* { */ {plugins: ['.mine',], b: {c: []}}"]
)
def test_the_plugin_is_added_wherever_the_list_stands(text):
    settings = json5.loads(text)
    assert json5.loads(with_plugin(text)) == settings | {"plugins": [PLUGIN, *settings.get("plugins", [])]}


def test_a_broken_configuration_or_no_repository_is_refused_before_any_write(toy, cli, tmp_path, monkeypatch):
    toy.write("asv.conf.json", "{")
    before = contents(toy.root)
    assert "cannot read" in cli("init").stderr and contents(toy.root) == before
    monkeypatch.chdir(tmp_path)
    assert "run `git init` first" in cli("init").stderr and contents(tmp_path) == {}
