"""Copies of commits whose submodules and LFS files the checkout has, lacks or cannot reach. All remotes are local."""

import hashlib
import json
import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from kernelwatch import KernelwatchError
from kernelwatch.gate.checkout import add_history, copy_tree
from tests.kernelwatch.git_server import LOGIN, GitServer

ATTRIBUTES = "*.bin filter=lfs diff=lfs merge=lfs -text\n"


def git(folder, *arguments):
    settings = ["user.name=test", "user.email=test@example.invalid", "protocol.file.allow=always"]
    command = ["git", *(word for one in settings for word in ("-c", one)), "-C", folder, *map(str, arguments)]
    return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()


def commit(folder, files={}):  # noqa: B006
    """A `.bin` file is committed as git-lfs would, and its pointer stays in the working tree."""
    if not (folder / ".git").exists():
        folder.mkdir(parents=True, exist_ok=True)
        git(folder, "init", "--quiet", "--initial-branch=main")
    for name, text in files.items():
        if name.endswith(".bin"):
            oid = hashlib.sha256(text.encode()).hexdigest()
            stored = folder / f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}"
            stored.parent.mkdir(parents=True, exist_ok=True)
            stored.write_text(text)
            (folder / ".gitattributes").write_text(ATTRIBUTES)
            text = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(text)}\n"
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "A change")
    return git(folder, "rev-parse", "HEAD")


def pin(parent, library, path):
    """At the library's latest commit, by an address relative to the parent's."""
    if not (parent / path).exists():
        git(parent, "submodule", "add", f"../{library.name}", path)
    git(parent / path, "pull", "--quiet", "origin", "main")
    return commit(parent)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("KERNELWATCH_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def git_lfs(program, monkeypatch, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git-lfs").symlink_to(program("git-lfs"))
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path / "bin"), os.environ["PATH"]]))


@pytest.fixture
def copy(tmp_path_factory):
    def files(top, revision):
        folder = tmp_path_factory.mktemp("copy")
        files.left_out = copy_tree(top, revision, folder)
        paths = (path for path in folder.rglob("*") if path.suffix in (".h", ".bin"))
        return {str(path.relative_to(folder)): path.read_text() for path in paths}

    return files


@pytest.fixture
def upstream(tmp_path):
    """A project whose two commits pin two versions of a library, which has a submodule of its own."""
    project, library, inner = (tmp_path / "server" / name for name in ("project", "library", "inner"))
    commit(project, {"README": ""})
    for version in "12":
        commit(inner, {"inner.h": version})
        commit(library, {"library.h": version})
        pin(library, inner, "inner")
        pin(project, library, "third party/library")
    return project


def version(number, path="third party/library"):
    return {f"{path}/library.h": number, f"{path}/inner/inner.h": number}


def clone(upstream, *options):
    git(upstream.parents[1], "clone", "--quiet", *options, upstream.as_uri(), "clone")
    return upstream.parents[1] / "clone"


def snapshot(top):
    return {path: path.read_bytes() for path in top.rglob("*") if path.is_file()}


@pytest.mark.parametrize("options", [(), ("--recursive",), ("--recursive", "--shallow-submodules"), ("--mirror",)])
def test_each_commit_gets_its_own_submodules_and_the_clone_stays_as_it_was(upstream, copy, options):
    top = clone(upstream, *options)
    before = snapshot(top)
    assert copy(top, "HEAD~") == version("1") and copy(top, "HEAD") == version("2")
    assert "--mirror" in options or copy(top, None) == version("2")
    assert snapshot(top) == before
    shutil.rmtree(upstream.parent)
    assert copy(top, "HEAD~") == version("1")


def test_a_server_that_gives_out_no_commit_by_its_hash_is_fetched_whole(upstream, copy, tmp_path):
    (tmp_path / ".gitconfig").write_text("[protocol]\nversion = 0")
    assert copy(clone(upstream), "HEAD~") == version("1")


@pytest.mark.parametrize("change", [("rm", "third party/library"), ("mv", "third party/library", "moved")])
def test_base_keeps_a_submodule_that_head_removes_or_moves(upstream, copy, change):
    git(upstream, *change)
    commit(upstream)
    fresh = clone(upstream, "--recursive")
    assert copy(fresh, "HEAD~") == version("2")
    assert copy(fresh, "HEAD") == (version("2", "moved") if "moved" in change else {})
    # Where the change was made, git still has the library.
    (upstream.parent / "library").rename(upstream.parent / "gone")
    shutil.rmtree(upstream.parents[1] / "cache", ignore_errors=True)
    assert copy(upstream, "HEAD~")["third party/library/library.h"] == "2"


def test_a_submodule_that_cannot_be_fetched_is_left_out_only_if_the_checkout_does_without_it(upstream, copy):
    top = clone(upstream, "--recursive", "--shallow-submodules")
    shutil.rmtree(upstream.parent / "library")
    with pytest.raises(KernelwatchError, match=r"cannot fetch commit \w{8} of the submodule third party/library"):
        copy(top, "HEAD~")
    git(top, "submodule", "deinit", "--all")
    assert copy(top, "HEAD~") == {} and list(copy.left_out) == ["third party/library"]
    git(top, "config", "submodule.third party/library.update", "none")
    assert copy(top, "HEAD~") == {} == copy.left_out


def test_a_build_may_update_the_submodules_of_its_copy(upstream, tmp_path):
    revision = git(upstream, "rev-parse", "HEAD")
    copy_tree(upstream, revision, tmp_path / "copy")
    add_history(upstream, revision, tmp_path / "copy")
    git(tmp_path / "copy", "submodule", "update", "--init", "--recursive")
    assert (tmp_path / "copy/third party/library/inner/inner.h").read_text() == "2"


def test_lfs_files_get_their_data_from_the_repository_without_git_lfs(tmp_path, copy):
    top = tmp_path / "project"
    for text in "old", "new":
        commit(top, {"data/a, [b].bin": text})
    git(top, "config", "filter.lfs.process", "absent-program")
    git(top, "config", "filter.lfs.required", "true")
    for revision, text in {"HEAD~": "old", "HEAD": "new", None: "new"}.items():
        assert copy(top, revision) == {"data/a, [b].bin": text}


def test_a_pointer_never_stands_in_for_data_that_cannot_be_had(tmp_path, copy):
    top = tmp_path / "project"
    for text in "old", "new":
        commit(top, {"a.bin": text})
    shutil.rmtree(top / ".git/lfs")
    for revision in "HEAD~", None:
        assert copy(top, revision) == {} and list(copy.left_out) == ["a.bin"]
    (top / "a.bin").write_text("new")
    with pytest.raises(KernelwatchError, match=r"cannot fetch the LFS file a\.bin of HEAD~"):
        copy(top, "HEAD~")


def test_a_ci_checkout_without_credentials_gets_what_base_needs_with_a_login(
    upstream, copy, git_lfs, tmp_path, monkeypatch
):
    commit(upstream.parent / "library", {"table.bin": "of the library"})
    pin(upstream, upstream.parent / "library", "third party/library")
    git(upstream, "config", "--file=.gitmodules", "submodule.third party/library.url", "git@127.0.0.1:library")
    commit(upstream, {"weights.bin": "old"})
    git(upstream, "rm", "third party/library")
    commit(upstream, {"weights.bin": "new"})
    top = clone(upstream)
    (top / "weights.bin").write_text("new")
    (tmp_path / ".gitconfig").write_text("[credential]\nhelper = store\n[core]\nsshCommand = false")
    with GitServer(upstream.parent) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        git(top, "remote", "set-url", "origin", f"{server.url}/project")
        for name, value in {"no_proxy": "127.0.0.1", "GITHUB_TOKEN": LOGIN.partition(":")[2]}.items():
            monkeypatch.setenv(name, value)
        # The login is for another server.
        monkeypatch.setenv("GITHUB_SERVER_URL", "https://forge.invalid")
        with pytest.raises(KernelwatchError, match=r"cannot fetch the LFS file weights\.bin .*give a login"):
            copy(top, "HEAD~")
        monkeypatch.setenv("GITHUB_SERVER_URL", server.url)
        found = copy(top, "HEAD~")
        server.shutdown()
    assert found == version("2") | {"weights.bin": "old", "third party/library/table.bin": "of the library"}
    assert not any(b"s3cret" in content for content in snapshot(tmp_path).values())


READER = """
    import os
    from pathlib import Path

    def cost():
        assert "s3cret" not in str(os.environ)
        here = Path(__file__).parent
        return int((here / "cost.bin").read_text()) + int((here / "vendor/cost.h").read_text())
"""


@pytest.fixture
def uninitialised(toy, monkeypatch):
    """A toy whose two commits cost 101 and 202, in a checkout with an empty submodule and LFS pointers."""
    for name, value in {"GITHUB_SERVER_URL": "https://forge.invalid", "GITHUB_TOKEN": "s3cret"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("KERNELWATCH_LOGIN_OTHER_INVALID", LOGIN)
    library = toy.root.parent / "library"
    toy.define(READER)
    toy.declare_plain("def track_cost(): return toy.cost()")
    for number in "12":
        commit(library, {"cost.h": number})
        pin(toy.root, library, "src/toy/vendor")
        commit(toy.root, {"src/toy/cost.bin": f"{number}00"})
    toy.git("submodule", "--quiet", "deinit", "--all")
    shutil.rmtree(toy.root / ".git/modules")
    return toy


def test_the_gate_measures_each_side_with_its_own_submodules_and_data(uninitialised, gate):
    row = gate(base="HEAD~2").rows["track_cost"]
    assert (row["base"], row["head"]) == (101, 202)


@pytest.mark.slow
def test_so_does_the_history(uninitialised, cli):
    done = cli("record", "HEAD~2")
    (path,) = uninitialised.root.glob(".asv/results/*/*-host-*.json")
    assert json.loads(path.read_text())["results"]["suite.track_cost"][0] == [101], done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("command", [(), ("--", "python", "-c", "pass")])
def test_a_commit_that_cannot_be_completed_stops_a_gate_but_not_the_history(toy, cli, command):
    toy.define("")
    toy.commit()
    for number in "12":
        toy.declare_plain(f"def track_cost(): return {number}")
        commit(toy.root, {"data.bin": number})
    (toy.root / "data.bin").write_text("2")
    shutil.rmtree(next(toy.root.glob(f".git/lfs/objects/{hashlib.sha256(b'1').hexdigest()[:2]}")))
    for sides in ("HEAD~", "HEAD"), ("HEAD", "HEAD~"):
        done = cli("gate", *sides, *command)
        assert done.returncode == 2 and "cannot fetch the LFS file data.bin" in " ".join(done.stderr.split())
    cli("record", "HEAD~2..HEAD", *command)
    results = [json.loads(path.read_text()) for path in toy.root.glob(".asv/results/*/*-*.json")]
    has_values = {one["commit_hash"]: any(any(row[0] or ()) for row in one["results"].values()) for one in results}
    assert has_values == {toy.git("rev-parse", "HEAD~"): False, toy.git("rev-parse", "HEAD"): True}


def test_what_is_left_out_is_in_the_report_and_a_suite_may_not_read_a_pointer(toy, gate, cli):
    toy.define("")
    toy.declare_plain("def track_cost(): return 1")
    commit(toy.root, {"docs/logo.bin": "a picture"})
    shutil.rmtree(toy.root / ".git/lfs")
    done = gate()
    assert done.returncode == 0 and any("Measured without docs/logo.bin" in note for note in done.notes)
    commit(toy.root, {"benchmarks/input.bin": "numbers"})
    done = cli("gate", "HEAD")
    assert done.returncode == 2 and "benchmarks/input.bin, which is only a pointer" in " ".join(done.stderr.split())


def test_a_command_is_not_lent_a_pointer(bare_toy, cli):
    bare_toy.write("bench.py", "import sys\nopen(sys.argv[1])")
    commit(bare_toy.root, {"input.bin": "numbers"})
    shutil.rmtree(Path(bare_toy.root, ".git/lfs"))
    done = cli("gate", "HEAD", "--", "python", "bench.py", "input.bin")
    assert done.returncode == 2 and "No such file" in done.stderr
