"""A project as a node gets it. The original, and every server, is gone by the time the copy is used."""

import pickle
import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

import kernelwatch
from kernelwatch import KernelwatchError
from kernelwatch.command import Command
from kernelwatch.gate.checkout import copy_tree
from kernelwatch.gate.git import changed_files
from kernelwatch.project import assumed_project, find_project
from kernelwatch.tasks.cluster import snapshot
from kernelwatch.tasks.cluster.restore import restored
from kernelwatch.tasks.suite_run import run_suite, store_suite_results
from kernelwatch.tasks.task import Site
from tests.kernelwatch.test_submodules_and_lfs import clone, commit, git, home, upstream, version  # noqa: F401


@pytest.fixture
def send(tmp_path):
    """Returns the project on the node."""
    with ExitStack() as held:

        def send(project, *revisions, commands=(), is_local=False, gone=()):
            commits = [git(project.repo, "rev-parse", name) for name in revisions]
            taken = snapshot.take_snapshot(project, commits, commands, is_local)
            for folder in (*gone, tmp_path / "cache"):
                shutil.rmtree(folder, ignore_errors=True)
            cwd = project.config.parent
            return held.enter_context(restored(project, cwd, taken.digest, lambda: pickle.loads(pickle.dumps(taken))))

        yield send


def contents(top, revision, folder, suffixes=(".h", ".bin")):
    assert copy_tree(top, revision, folder) == {}
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.suffix in suffixes}


@pytest.mark.parametrize("options", [(), ("--recursive",), ("--recursive", "--shallow-submodules")])
def test_each_commit_has_its_submodules(upstream, send, tmp_path, options):  # noqa: F811
    top = clone(upstream, *options)
    node = send(assumed_project(top), "HEAD~", gone=[top, upstream.parent]).repo
    for place, (revision, number) in enumerate([("HEAD~", "1"), ("HEAD", "2"), (None, "2")]):
        assert contents(node, revision, tmp_path / f"copy{place}") == version(number)


def test_a_submodule_that_head_removes_and_the_data_of_lfs_travel(upstream, send, tmp_path):  # noqa: F811
    commit(upstream, {"weights.bin": "old"})
    git(upstream, "rm", "third party/library")
    commit(upstream, {"weights.bin": "new"})
    (upstream / "weights.bin").write_text("edited")
    node = send(assumed_project(upstream), "HEAD~", gone=[upstream.parent]).repo
    assert contents(node, "HEAD~", tmp_path / "base") == version("2") | {"weights.bin": "old"}
    assert contents(node, "HEAD", tmp_path / "head") == {"weights.bin": "new"}
    assert contents(node, None, tmp_path / "tree") == {"weights.bin": "edited"}


@pytest.fixture
def top(tmp_path):
    top = tmp_path / "my project"
    commit(top, {"old.py": "ancient"})
    git(top, "tag", "--annotate", "--message", "One", "v1")
    git(top, "rm", "old.py")
    commit(top, {"a.py": "1", "gone.py": "", ".gitignore": "*.npy\n.env\nbuild/\n_version.py\n"})
    commit(top, {"bench.py": ""})
    commit(top, {"b.py": ""})
    for name in (".env", "named.npy", "other.npy", "_version.py", "build/CMakeCache.txt", "build/bench.o"):
        (top / name).parent.mkdir(exist_ok=True)
        (top / name).write_text("ignored")
    return top


def test_the_working_tree_travels_without_secrets_or_old_files(top, send):
    (top / "a.py").write_text("2")
    (top / "gone.py").unlink()
    (top / "new.sh").write_text("")
    (top / "new.sh").chmod(0o755)
    (top / "link").symlink_to(top / "a.py")
    git(top, "config", "http.extraheader", "a secret")
    old_file, changed = git(top, "rev-parse", "v1:old.py"), changed_files(top, "HEAD~", None)
    commands = [Command(("python", "bench.py", "named.npy")), Command(("cat", "build/bench.o"))]
    (top / "build/bench.o").chmod(0o755)
    node = send(assumed_project(top), "HEAD~", commands=commands, gone=[top]).repo

    assert changed_files(node, "HEAD~", None) == changed == ["a.py", "b.py", "gone.py", "link", "new.sh"]
    assert ((node / "link").read_text(), (node / "new.sh").stat().st_mode & 0o777) == ("2", 0o755)
    ignored = git(node, "ls-files", "--others", "--ignored", "--exclude-standard").split()
    assert ignored == ["_version.py", "build/CMakeCache.txt", "named.npy"]
    assert git(node, "describe").startswith("v1-3-") and "secret" not in (node / ".git/config").read_text()
    assert old_file not in git(node, "cat-file", "--batch-check", "--batch-all-objects")


def test_a_local_cluster_sees_what_git_ignores(top, send):
    node = send(assumed_project(top), commands=[Command(("python", "bench.py"))], is_local=True).repo
    assert (node / "_version.py").is_file() and not (node / "_version.py").is_symlink()
    assert (node / "build/bench.o").read_text() == "ignored" and git(node, "status", "--porcelain") == ""


def test_a_copy_is_kept_until_the_project_changes_and_serves_one_task_at_a_time(top):
    project, fetched = assumed_project(top), []

    def enter(held):
        taken = snapshot.take_snapshot(project, [], [], is_local=False)
        return held.enter_context(restored(project, top, taken.digest, lambda: fetched.append(1) or taken)).repo

    for name, text, fetches in [("a.py", "2", 1), ("run.log", "more", 1), ("a.py", "3", 2)]:
        (top / name).write_text(text)
        with ExitStack() as held:
            assert ((enter(held) / "a.py").read_text(), len(fetched)) == ((top / "a.py").read_text(), fetches)
    with ExitStack() as held:
        assert enter(held) != enter(held)


def test_too_large_a_working_tree_is_refused_unread(top):
    with (top / "dump.pt").open("wb") as file:
        file.truncate(snapshot.MOST_BYTES + 1)
    with pytest.raises(KernelwatchError, match=r"dump\.pt alone has 2048 MiB"):
        snapshot.take_snapshot(assumed_project(top), [], [], is_local=False)


@pytest.mark.slow
def test_a_script_that_names_the_original_still_reads_each_sides_own_file(bare_toy, send):
    script = """
        import json, os
        with open(os.environ["KERNELWATCH_ROWS"], "w") as rows:
            value = float(open(os.environ["COST"]).read()) * float(open("TOP/cost.cu").read())
            json.dump({"benchmark": "work", "value": value, "unit": "bytes"}, rows)
    """
    top = bare_toy.root.rename(bare_toy.root.with_name("plain"))
    bare_toy.root = top
    bare_toy.write("bench.py", script.replace("TOP", str(top)))
    bare_toy.write("cost.cu", "1")
    bare_toy.commit()
    bare_toy.write("cost.cu", "2")
    bare_toy.root = send(assumed_project(top), "HEAD").repo
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COST", str(top / "cost.cu"))
        assert bare_toy.gate("--", "python", "bench.py").rows["work"]["ratio"] == pytest.approx(4)


@pytest.mark.slow
def test_a_suite_that_is_kept_apart_and_names_no_plugin_is_recorded(toy, send, tmp_path):
    toy.define("COST = 7")
    toy.declare_plain("def track_cost(): return toy.COST")
    head, apart = toy.commit(), tmp_path / "suite"
    toy.configure(source_dirs=["src"], plugins=[], repo=str(toy.root))
    apart.mkdir()
    for name in ("benchmarks", "asv.conf.json"):
        shutil.move(toy.root / name, apart)
    project = find_project(apart)
    node = send(project, "HEAD", gone=[apart, toy.root / ".git", toy.root / "src"])
    site = Site(node, tmp_path, SimpleNamespace(announce=print), is_node=True)
    store_suite_results(project.results_dir, run_suite(site, head, "box", {}))
    assert kernelwatch.load(project.results_dir)["value"].tolist() == [7]


@pytest.mark.slow
def test_a_suite_that_imports_the_original_working_tree_is_refused(toy, send, monkeypatch):
    toy.write("kernels/loose.py", "COST = 1")
    toy.declare_plain("import loose\ndef track_cost(): return loose.COST")
    toy.commit()
    toy.write("kernels/loose.py", "COST = 3")
    original = toy.root / "kernels"
    monkeypatch.setenv("PYTHONPATH", str(original))
    toy.start_real_pythons()
    toy.root = send(find_project(toy.root), "HEAD").repo
    done = toy.gate()
    assert done.returncode == 1 and f"loose was imported from {original}" in str(done.rows["track_cost"])
