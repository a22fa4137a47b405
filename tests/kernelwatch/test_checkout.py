import shutil
import subprocess

import pytest

from kernelwatch import KernelwatchError
from kernelwatch.gate.checkout import add_history, copy_tree, digest
from kernelwatch.gate.git import resolve, with_repository
from kernelwatch.git_command import git
from kernelwatch.project import find_project


def copied(top, commit, destination, folders=(".",)):
    copy_tree(top, commit, destination, folders)
    return {str(path.relative_to(destination)): path.read_text() for path in destination.rglob("*.txt")}


def test_a_commit_and_the_working_tree_each_give_their_own_files(toy, tmp_path):
    for name in ("edited", "deleted", "odd näme"):
        toy.write(f"src/{name}.txt", "old")
    toy.write("outside.txt", "")
    toy.write(".gitignore", "ignored.txt")
    toy.write(".gitattributes", "*.txt export-ignore")
    toy.commit()
    toy.write("stray.txt", "")
    for name in ("edited", "untracked", "ignored"):
        toy.write(f"src/{name}.txt", "new")
    (toy.root / "src/deleted.txt").unlink()

    for commit, files in {
        "HEAD": {"edited": "old", "deleted": "old", "odd näme": "old"},
        None: {"edited": "new", "untracked": "new", "odd näme": "old"},
    }.items():
        expected = {f"src/{name}.txt": text for name, text in files.items()} | {"outside.txt": ""}
        assert copied(toy.root, commit, tmp_path / str(commit), ["src"]) == expected


def test_a_submodule_is_copied_at_the_commit_that_is_pinned(toy, new_toy, tmp_path):
    library = new_toy()
    library.write("version.txt", "1")
    library.commit()
    toy.git("-c", "protocol.file.allow=always", "submodule", "--quiet", "add", str(library.root), "vendor")
    toy.commit()
    toy.write("vendor/version.txt", "2")
    assert copied(toy.root, "HEAD", tmp_path / "commit") == {"vendor/version.txt": "1"}
    assert copied(toy.root, None, tmp_path / "tree") == {"vendor/version.txt": "2"}


def test_a_copy_of_a_shallow_clone_can_describe_itself(toy, tmp_path):
    for _ in range(3):
        toy.commit()
    toy.git("tag", "--annotate", "--message", "A release", "v1.0", "HEAD~")
    subprocess.run(["git", "clone", "--quiet", "--depth", "2", toy.root.as_uri(), tmp_path / "clone"], check=True)
    commit = git(tmp_path / "clone", "rev-parse", "HEAD")
    copy_tree(tmp_path / "clone", commit, tmp_path / "copy")
    add_history(tmp_path / "clone", commit, tmp_path / "copy")
    assert git(tmp_path / "copy", "describe", "--dirty") == f"v1.0-1-g{commit[:7]}"
    assert git(tmp_path / "copy", "rev-list", "--count", "HEAD") == "2"


def test_a_digest_follows_names_and_content(tmp_path):
    seen = set()
    for place, (name, text) in enumerate([("a", "1"), ("a", "2"), ("b", "1"), ("a", "1")]):
        (tmp_path / str(place)).mkdir()
        (tmp_path / str(place) / name).write_text(text)
        seen.add(digest(tmp_path / str(place)))
    assert len(seen) == 3


def test_a_url_means_the_clone_that_holds_the_configuration(toy):
    toy.git("remote", "add", "origin", "git@example.invalid:fork/toy.git")
    toy.configure(repo="https://example.invalid/upstream/toy")
    (toy.root / "bench").mkdir()
    shutil.move(toy.root / "asv.conf.json", toy.root / "bench")
    project = with_repository(find_project(toy.root))
    assert (project.repo, project.url) == (toy.root, None)


def test_any_other_url_is_cloned_and_kept_current(toy, new_toy):
    upstream = new_toy()
    toy.configure(repo=upstream.root.as_uri())
    for _ in range(2):
        commit = upstream.commit()
        project = with_repository(find_project(toy.root))
        assert resolve(project, "HEAD").commit == commit
    with pytest.raises(KernelwatchError, match="name both commits"):
        resolve(project, None)
