"""The install steps that `init` writes, for packages that came to this Python in every way. Nothing is downloaded."""

import json
import os
import re
import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml

from kernelwatch.adoption import origins
from kernelwatch.adoption.setup_action import own_requirement
from kernelwatch.adoption.workflows import SETUP

LOGIN = "KERNELWATCH_LOGIN_FORGE_INVALID"
TORCH_INDEX = "https://download.pytorch.org/whl"
OWN_PYTHON = f"3.{sys.version_info.minor}"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes this Python see a package's metadata, ahead of any real one."""
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_")) and name != "PIP_CONFIG_FILE"]:
        monkeypatch.delenv(name)

    def add(name, version, requires=(), installer="pip", **origin):
        folder = site / f"{name}-{version}.dist-info"
        folder.mkdir()
        needs = "".join(f"Requires-Dist: {one}\n" for one in requires)
        (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
        (folder / "INSTALLER").write_text(installer)
        (folder / "top_level.txt").write_text(name)
        if origin:
            (folder / "direct_url.json").write_text(json.dumps(origin))
        if name not in ("torch", "triton", "kernelwatch"):
            (site / f"{name}.py").touch()

    return add


@pytest.fixture
def init(toy, cli, install):
    def run(*options, dependencies=(), imports="os", extra=""):
        if not (toy.root / "pyproject.toml").exists():
            (toy.root / "asv.conf.json").unlink()
            toy.write("bench.py", f"import {imports}, triton.testing\ntriton.testing.do_bench(print)\n")
            toy.write("pyproject.toml", f"[project]\nname = 'toy'\ndependencies = {json.dumps(dependencies)}\n{extra}")
        done = cli("init", *(options or ("--install", "./kernelwatch.whl")))
        assert done.returncode == 0, done.stderr
        steps = yaml.safe_load((toy.root / SETUP).read_text())["runs"]["steps"]
        written = "".join(path.read_text() for path in toy.root.glob(".github/**/*.yml"))
        pythons = [step["with"]["python-version"].split() for step in steps if "uses" in step]
        return SimpleNamespace(steps=steps, said=" ".join(done.stderr.split()), written=written, pythons=pythons)

    return run


def installs(done, **variables):
    """The arguments that each `pip install` gets from the shell."""
    lines = [line for step in done.steps for line in step.get("run", "").splitlines() if line.startswith("pip ")]
    script = "pip() { shift; printf '%q ' \"$@\"; echo; }\n" + "\n".join(lines)
    printed = subprocess.check_output(["bash", "-ec", script], env=os.environ | variables, text=True)
    return [shlex.split(line) for line in printed.splitlines()]


@pytest.mark.parametrize(
    ("version", "step", "advice"),
    [
        ("2.9.1", ["torch==2.9.1"], ""),
        ("2.9.1+cpu", ["torch==2.9.1"], ""),
        ("2.9.1+cu128", ["torch==2.9.1+cu128", "--index-url", f"{TORCH_INDEX}/cu128"], ""),
        (
            "2.10.0.dev20251020+cu130",
            ["torch==2.10.0.dev20251020+cu130", "--index-url", f"{TORCH_INDEX}/nightly/cu130"],
            "drops after about two months",
        ),
        ("2.10.0.dev20251020", ["torch<=2.10.0"], "no runner can install your build of torch"),
        ("2.9.0a0+50eac811a6.nv25.9", ["torch<=2.9.0"], "no runner can install your build of torch"),
    ],
)
def test_torch_comes_from_an_index_that_has_its_build_and_brings_its_triton(init, install, version, step, advice):
    install("torch", version, ["triton==3.5.0+git1a2b3c4; sys_platform == 'linux'"])
    install("triton", "3.5.0+git1a2b3c4")
    done = init()
    assert installs(done)[1:] == [step]
    assert advice in done.said and (SETUP + ":" in done.said) == bool(advice)


def test_a_triton_that_torch_refuses_is_installed_over_its_own(init, install):
    install("torch", "2.9.1", ["triton==3.5.1"])
    install("triton", "3.6.0")
    done = init()
    assert installs(done)[1:] == [["torch==2.9.1"], ["--no-deps", "triton==3.6.0"]]
    lines = done.steps[-1]["run"].splitlines()
    assert lines[1::2] == ["kernelwatch ci install"] * 2 and "--no-deps" in lines[2]
    assert "torch asks for triton==3.5.1, so the runners install triton==3.6.0 last" in done.said


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("git+ssh://git@forge.invalid:22/us/lib.git@v1", "git+https://%sforge.invalid/us/lib.git@v1"),
        ("git+https://me:hunter2@forge.invalid/lib#subdirectory=py", "git+https://%sforge.invalid/lib#subdirectory=py"),
        ("https://forge.invalid/$(id)`id`.whl?signature=hunter2", "https://%sforge.invalid/$(id)`id`.whl"),
    ],
)
def test_an_address_needs_no_ssh_key_and_takes_its_login_from_a_secret(toy, init, address, expected):
    done = init("--install", f"kernelwatch @ {address}", dependencies=[f"lib @ {address}"])
    for variables, login in ({}, ""), ({LOGIN: "ci:token"}, "ci:token@"):
        tool, suite, *_ = installs(done, **variables)
        assert tool == [f"kernelwatch @ {expected % login}"] and f"lib @ {expected % login}" in suite
    assert "hunter2" not in done.written + done.said
    assert f"put USER:TOKEN in a repository secret named {LOGIN}" in done.said
    for path in toy.root.glob(".github/workflows/*.yml"):
        if SETUP.removesuffix("/action.yml") in path.read_text():
            assert f"{LOGIN}: ${{{{ secrets.{LOGIN} }}}}" in path.read_text()


def test_a_local_package_is_found_in_the_repository_or_on_its_server_or_is_left_out(toy, new_toy, init, install):
    pushed, unpushed = new_toy(), new_toy()
    for clone in (pushed, unpushed):
        clone.git("remote", "add", "origin", "git@forge.invalid:us/lib.git")
        clone.git("update-ref", "refs/remotes/origin/main", commit := clone.commit())
    unpushed.write("later", "")
    unpushed.commit()
    commit = pushed.git("rev-parse", "HEAD")
    toy.write("third party/inner/setup.py", "")
    toy.commit()
    folders = {"inner": toy.root / "third party/inner", "pushed": pushed.root / "src", "unpushed": unpushed.root}
    for name, folder in folders.items():
        install(name, "1.0", url=folder.as_uri(), dir_info={"editable": True})
    done = init(imports=", ".join(folders), dependencies=["wheel_here @ file:///opt/wheel_here.whl"])
    assert [word for word in installs(done)[1] if not word.startswith("torch")] == [
        "./third party/inner",
        f"pushed @ git+https://forge.invalid/us/lib.git@{commit}#subdirectory=src",
    ]
    assert "left out unpushed, as a runner cannot reach" in done.said and "left out wheel_here" in done.said
    assert "kernelwatch ci install --except wheel-here --except unpushed" in done.written


def test_a_package_from_conda_is_asked_of_pypi_only_if_its_name_is_safe(init, install, tmp_path, monkeypatch):
    monkeypatch.setattr(origins, "sys", SimpleNamespace(prefix=tmp_path))
    (tmp_path / "conda-meta").mkdir()
    for name, channel in {"common": "conda-forge", "special": "a-vendor"}.items():
        install(name, "1.0", installer="conda", url="file:///home/conda/feedstock_root/work", dir_info={})
        (tmp_path / f"conda-meta/{name}-1.0-py_0.json").write_text(json.dumps({"channel": channel}))
    done = init(imports="common, special")
    assert "common==1.0" in installs(done)[1] and not any("special" in word for word in installs(done)[1])
    assert "left out special, which came from conda" in done.said


def test_the_runners_use_the_indexes_of_the_users_pip_without_their_credentials(init, monkeypatch):
    others = "https://files.invalid/a1B2c3D4e5F6g7H8/simple/ http://localhost:3141/simple file:///srv/simple"
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:hunter2@forge.invalid/simple")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", others)
    done = init(dependencies=["absent>=1"])
    suite = installs(done, **{LOGIN: "ci:token", "KERNELWATCH_LOGIN_FILES_INVALID": "key"})[1]
    assert " ".join(suite).endswith(
        "absent>=1 --index-url https://ci:token@forge.invalid/simple --extra-index-url https://files.invalid/key/simple/"
    )
    assert not any(secret in done.written + done.said for secret in ("hunter2", "a1B2c3"))
    assert "also looks in localhost, file:///srv/simple" in done.said


def test_so_do_they_the_projects_own_but_never_one_that_would_choose_torchs_build(toy, init):
    toy.write("requirements.txt", f"-i {TORCH_INDEX}/cpu\n--find-links=https://${{TOKEN}}@files.invalid/wheels/\n")
    done = init(extra="[[tool.uv.index]]\nurl = 'https://forge.invalid/simple'")
    options = ["--extra-index-url", "https://forge.invalid/simple", "--find-links", "https://files.invalid/wheels/"]
    assert installs(done)[1][-4:] == options and TORCH_INDEX not in done.written


def test_the_runners_follow_the_lists_that_this_python_was_installed_from(toy, init):
    toy.write("uv.lock", f"[[package]]\nname = 'pytest'\nversion = '{pytest.__version__}'")
    toy.write("requirements/old.txt", f"pytest=={pytest.__version__}\npyyaml==0.1")
    toy.write("requirements/loose.txt", "pytest")
    assert "kernelwatch ci install --also uv.lock\n" in init().written


def test_a_python_that_the_action_lacks_is_named(toy, init):
    toy.write("pyproject.toml", "")
    for pythons, is_named in (["3.9"], False), (["3.9", "3.8"], True):
        toy.configure(environment_type="virtualenv", pythons=pythons)
        said = init().said
        assert ("asv asks for Python 3.8;" in said) == ("asv asks" in said) == is_named


def test_a_version_that_the_project_rules_out_is_not_pinned(init, install):
    install("torch", "2.9.1")
    assert "torch>=2.10" in installs(init(dependencies=["torch>=2.10"]))[1]


@pytest.mark.parametrize(
    ("origin", "requirement"),
    [
        ({}, "--no-index kernelwatch==1.2"),
        (
            {"url": "file:///absent/k", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "kernelwatch @ git+file://localhost/absent/k@abc",
        ),
        ({"url": "file:///absent/k", "dir_info": {}}, "kernelwatch @ file:///absent/k"),
        ({"url": "https://me:secret@forge.invalid/k.whl"}, "kernelwatch @ https://%sforge.invalid/k.whl"),
        (
            {"url": "ssh://git@forge.invalid/k.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "kernelwatch @ git+https://%sforge.invalid/k.git@abc",
        ),
    ],
)
def test_the_runners_get_the_kernelwatch_that_is_installed_here(install, tmp_path, origin, requirement):
    install("kernelwatch", "1.2", **origin)
    assert " ".join(own_requirement(tmp_path)) == requirement.replace("%s", f"${{{LOGIN}:+${LOGIN}@}}")


@pytest.mark.parametrize(
    ("settings", "required", "pythons", "advice"),
    [
        ({}, ">=3.8", [[OWN_PYTHON]], ""),
        ({}, ">=3.19", [["3.19"]], ""),
        ({"pythons": ["3.13"]}, "", [["3.13"]], ""),
        ({"pythons": ["3.13", "3.10"]}, "", [["3.13"]], 'in 3.10 too, make environment_type "virtualenv"'),
        ({}, "<3.11", [[OWN_PYTHON]], '"pythons": ["3.10"]'),
        (
            {"environment_type": "virtualenv", "pythons": ["3.9", "2.7"], "include": [{"python": "pypy3.10"}]},
            "<3.11",
            [["3.9", "pypy3.10"], [OWN_PYTHON]],
            "get no Python 2.7",
        ),
        ({"environment_type": "conda", "pythons": ["3.9"]}, "", [[OWN_PYTHON]], "needs conda"),
    ],
)
def test_the_runners_get_the_pythons_that_the_project_asks_for(toy, init, settings, required, pythons, advice):
    toy.configure(**settings)
    toy.write("pyproject.toml", f"[project]\nname = 'toy'\nrequires-python = '{required}'")
    done = init()
    assert done.pythons == pythons and advice in done.said
    assert bool(re.search("virtualenv(<21|==20)", done.written)) == ("3.9" in pythons[0])


def test_commands_get_an_older_python_than_kernelwatch(init):
    done = init(extra="requires-python = '>=3.9,<3.11'")
    assert done.pythons == [["3.10"], [OWN_PYTHON]]
    assert done.steps[-2]["run"].startswith('python3.10 -m venv "$RUNNER_TEMP/commands"')


def test_the_linters_pass_an_action_with_logins_and_several_pythons(toy, init, program):
    init("--install", "git+ssh://git@forge.invalid/k.git", extra="requires-python = '<3.11'")
    for command in [program("actionlint")], [program("zizmor"), "--offline", "--pedantic", ".github"]:
        done = subprocess.run(command, cwd=toy.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
