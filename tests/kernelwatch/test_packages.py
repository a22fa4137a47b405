"""Each side gets the packages that it asks for. The packages are small stand-ins, from a folder of wheels."""

import json
import os
import subprocess
import sys
import venv
import zipfile
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from kernelwatch.adoption import declared_install
from kernelwatch.gate import run
from kernelwatch.gate.git import Revision, resolve
from kernelwatch.gate.matrix import matrix_at
from kernelwatch.gate.packages import overlay, own
from kernelwatch.gate.packages.asks import Ask, can_all_be_met
from kernelwatch.gate.packages.edited import SETUP_ACTION
from kernelwatch.gate.packages.installed import Installed, Inventory
from kernelwatch.gate.packages.other_tools import of_poetry
from kernelwatch.project import find_project

COSTS = {"1.0": 100, "2.0": 150}
TORCH_INDEX = "https://download.pytorch.org/whl"
OLD, NEW = "\"python_version < '3.10'\"", "\"python_version >= '3.10'\""


def action(*lines, python="3.12", env=""):
    steps = f"    - uses: actions/setup-python@v6\n      with: {{python-version: '{python}'}}\n"
    script = "".join(f"        {line}\n" for line in lines)
    return f"runs:\n  using: composite\n  steps:\n{steps}    - env: {{{env}}}\n      run: |\n{script}"


def locked(version, more=""):
    return f"[[package]]\nname = 'torch'\nversion = '{version}'\n{more}\n"


def wheel(folder, name, version, requires=(), files=None):
    module, info = name.replace("-", "_"), f"{name.replace('-', '_')}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {one}\n" for one in requires)
    files = (files or {f"{module}/__init__.py": f"COST = {COSTS[version]}\n"}) | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    path = folder / f"{module}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for inner, content in files.items():
            archive.writestr(inner, content)
    return path


class Host:
    """`engine` pins its own `codegen`, as torch does Triton. The user's packages lie on the PYTHONPATH."""

    def __init__(self, toy, folder, monkeypatch):
        self.toy, self.site, self.wheels = toy, folder / "site", folder / "wheels"
        self.wheels.mkdir()
        for version in COSTS:
            wheel(self.wheels, "engine", version, [f"codegen=={version}"])
            wheel(self.wheels, "codegen", version)
        for name in [name for name in os.environ if name.startswith("PIP_")]:
            monkeypatch.delenv(name)
            del toy.env[name]
        variables = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(self.wheels)}
        variables["PYTHONPATH"] = os.pathsep.join([toy.env["PYTHONPATH"], str(self.site)])
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        toy.env |= variables
        toy.define("import engine, codegen\ndef cost(): return engine.COST + codegen.COST / 100")
        toy.declare_plain("def track_cost(): return toy.cost()")

    def install(self, **versions):
        for name, version in versions.items():
            zipfile.ZipFile(self.wheels / f"{name}-{version}-py3-none-any.whl").extractall(self.site)

    def upgrade(self, name, text):
        """Commits the file with version 1.0 and then with 2.0, and installs the latter, as a runner would."""
        for version in COSTS:
            self.toy.write(name, text.replace("VERSION", version))
            self.toy.commit()
        self.install(engine="2.0", codegen="2.0")

    def files(self):
        return {path: path.read_bytes() for path in self.site.rglob("*") if path.suffix != ".pyc" and path.is_file()}


@pytest.fixture
def host(toy, tmp_path, monkeypatch):
    return Host(toy, tmp_path, monkeypatch)


def values(done):
    (row,) = done.rows.values()
    return row["base"], row["head"]


def test_an_upgrade_in_the_setup_action_is_measured_and_the_users_packages_stay(host, gate):
    host.upgrade(SETUP_ACTION, action("pip install engine==VERSION"))
    before = host.files()
    done = gate("HEAD", base="HEAD~")
    assert (done.returncode, values(done)) == (1, (101, 151.5))
    assert (
        "Each side ran with its own packages. From base to head: engine 1.0 to 2.0, codegen 1.0 to 2.0." in done.notes
    )
    assert host.files() == before


def test_equal_kernels_prove_nothing_where_the_packages_differ(host, gate, monkeypatch):
    plans, plan_run = [], run.plan_run
    monkeypatch.setattr(run, "plan_run", lambda *given: plans.append(plan_run(*given)) or plans[-1])
    monkeypatch.setattr(overlay.OverlayMaker, "make", lambda *_: (None, {"engine": SimpleNamespace(label="1.0")}))
    host.upgrade("requirements.txt", "engine==VERSION")
    for base in "HEAD~", "HEAD":
        gate(base=base)
    assert [plan.trials[0].accepts_proof for plan in plans] == [False, True]


@pytest.mark.slow
def test_a_command_gets_its_own_packages_in_the_gate_and_in_the_history(host, gate, cli):
    toy = host.toy
    (toy.root / "asv.conf.json").unlink()
    row = "{'benchmark': 'cost', 'value': toy.cost(), 'unit': 'ms'}"
    toy.write("bench.py", f"import json, os, toy\njson.dump({row}, open(os.environ['KERNELWATCH_ROWS'], 'w'))")
    host.upgrade("requirements.txt", "engine==VERSION")
    base, head = values(gate("--", "python", "bench.py", base="HEAD~"))
    assert head / base == pytest.approx(1.5)
    assert cli("record", "HEAD~", "--", "python", "bench.py").returncode == 0
    (path,) = toy.root.glob(".asv/results/*/*-commands.json")
    assert [row[0] for row in json.loads(path.read_text())["results"].values()] == [[pytest.approx(base)]]


@pytest.mark.slow
def test_a_python_without_pip_is_served_too(host, gate, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    host.toy.configure(source_dirs=["src"], environment_type=f"existing:{tmp_path}/bare/bin/python")
    host.upgrade("requirements.txt", "engine==VERSION")
    done = gate(base="HEAD~")
    assert values(done) == (101, 151.5)
    assert (
        "Each side ran with its own packages. From base to head: engine 1.0 to 2.0, codegen 1.0 to 2.0." in done.notes
    )


@pytest.mark.slow
def test_asv_measures_each_commit_with_its_own_packages_and_records_them(host):
    for version in COSTS:
        wheel(host.wheels, "triton", version)
    host.toy.commit()
    host.upgrade("pyproject.toml", "[project]\nname = 'toy'\ndependencies = ['engine==VERSION', 'triton==VERSION']")
    host.install(triton="2.0")
    done = host.toy.run("asv", "run", "HEAD~2..HEAD", "--show-stderr")
    documents = [json.loads(path.read_text()) for path in host.toy.root.glob(".asv/results/*/*-host-*.json")]
    found = {one["params"]["triton"]: one["results"]["suite.track_cost"][0] for one in documents}
    assert found == {"1.0": [101], "2.0": [151.5]}, done.stdout


@pytest.mark.slow
def test_an_override_of_a_pin_holds_on_the_side_that_has_it(host, gate):
    host.upgrade(SETUP_ACTION, action("pip install engine==VERSION", "pip install --no-deps codegen==2.0"))
    assert values(gate(base="HEAD~")) == (101.5, 151.5)
    host.toy.write(SETUP_ACTION, action("pip install engine==2.0 codegen==1.0"))
    assert values(gate()) == (151.5, 151)
    host.toy.write(SETUP_ACTION, action("pip install engine==1.0 codegen==2.0"))
    assert values(gate()) == (151.5, 101.5)


@pytest.mark.slow
def test_a_side_without_a_cap_gets_the_newest_version(host, gate):
    host.toy.write("requirements.txt", "engine")
    host.toy.commit()
    host.toy.write("requirements.txt", "engine<2")
    host.install(engine="1.0", codegen="1.0")
    assert values(gate()) == (151.5, 101)


@pytest.mark.slow
def test_packages_that_cannot_be_had_are_never_a_pass(host, gate, cli, monkeypatch):
    monkeypatch.setenv("KERNELWATCH_LOGIN_FILES_INVALID", "ci:s3cret")
    host.upgrade(SETUP_ACTION, action("pip install engine==VERSION -f /absent/$KERNELWATCH_LOGIN_FILES_INVALID"))
    (host.wheels / "engine-1.0-py3-none-any.whl").unlink()
    done = cli("gate", "HEAD~")
    assert done.returncode == 2 and "HEAD~ asks for other packages" in done.stderr and "engine==1.0" in done.stderr
    logs = "".join(path.read_text() for path in host.toy.root.glob(".kernelwatch/**/*.log"))
    assert "/absent/ci:****" in logs and "s3cret" not in logs + done.stderr
    done = gate("HEAD~", base="HEAD")
    assert (done.returncode, done.verdicts) == (1, {"(build)": "failed"})
    done = gate("--env", sys.executable, base="HEAD~")
    assert values(done) == (151.5, 151.5) and any("versions of engine. --env names" in note for note in done.notes)


@pytest.mark.slow
def test_an_upgrade_in_asvs_matrix_pairs_the_old_environment_with_the_new(host, gate):
    # Stand-ins for what asv installs in every environment. The gate brings its own runner.
    for name in ("wheel", "build", "asv_runner", "pympler"):
        wheel(host.wheels, name, "1.0", files={f"stand_in_{name}.py": ""})
    host.toy.write("benchmarks/suite.py", "import engine\ndef track_cost(): return engine.COST")
    nothing = {"build_command": [], "install_command": [], "uninstall_command": []}
    for version in ("1.0", "1.0", "2.0"):
        host.toy.configure(environment_type="virtualenv", matrix={"req": {"engine": [version]}}, **nothing)
        host.toy.commit()
    done = gate(base="HEAD~")
    assert values(done) == (100, 150)
    assert (
        "Each side ran with its own packages. From base to head: codegen 1.0 to 2.0, engine 1.0 to 2.0." in done.notes
    )
    assert values(gate("--env", done.context["head"]["environment"], base="HEAD~")) == (100, 150)
    assert values(gate("HEAD~", base="HEAD~2")) == (100, 100)


def test_the_history_gives_the_matrix_each_commits_own_versions(toy):
    toy.configure(matrix={"engine": ["1.0"], "gone": []})
    old = toy.commit()
    toy.configure(matrix={"req": {"engine": ["2.0"], "new": []}, "env": {"MODE": ["a"]}})
    found = matrix_at(find_project(toy.root), Revision(old, old))
    assert found == {"req": {"engine": ["1.0"], "new": []}, "env": {"MODE": ["a"]}}


@pytest.mark.slow
@pytest.mark.parametrize(("upgraded", "costs"), [("engine", (110, 120)), ("nvidia-blas", (101, 120))])
def test_a_library_that_is_found_by_a_relative_path_is_the_sides_own(host, gate, tmp_path, upgraded, costs):
    def compiled(name, source, *options):
        command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-x", "none", "-o", tmp_path / name, *options]
        subprocess.run(command, input=source.encode(), check=True)
        return (tmp_path / name).read_bytes()

    loader = "import ctypes\nCOST = ctypes.CDLL(__path__[0] + '/lib/libengine.so').cost()"
    linked = f"-L{tmp_path}", "-lblas", "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../../nvidia/blas/lib"
    for version, own_cost, library_cost in ("1.0", 90, 1), ("2.0", 100, 20):
        library = compiled("libblas.so", f"int blas(void) {{ return {library_cost}; }}")
        wheel(host.wheels, "nvidia-blas", version, files={"nvidia/blas/lib/libblas.so": library})
        engine = compiled("libengine.so", f"int blas(void); int cost(void) {{ return {own_cost} + blas(); }}", *linked)
        files = {"engine/__init__.py": loader, "engine/lib/libengine.so": engine}
        wheel(host.wheels, "engine", version, ["nvidia-blas"], files)
    host.toy.define("import engine\ndef cost(): return engine.COST")
    host.upgrade("requirements.txt", f"{upgraded}==VERSION")
    host.install(nvidia_blas="2.0")
    assert values(gate(base="HEAD~")) == costs


@pytest.mark.slow
def test_a_wheel_in_the_repository_is_each_sides_own(host, gate):
    (host.toy.root / "third_party").mkdir()
    for version in COSTS:
        for old in host.toy.root.glob("third_party/*"):
            old.unlink()
        path = wheel(host.toy.root / "third_party", "codegen", version)
        host.toy.write(SETUP_ACTION, action(f"pip install ./third_party/{path.name}"))
        host.toy.commit()
    host.install(engine="2.0", codegen="2.0")
    assert values(gate(base="HEAD~")) == (151, 151.5)


def test_a_change_that_touches_no_requirement_reads_none(host, gate, monkeypatch):
    host.upgrade("requirements.txt", "engine==VERSION")
    host.toy.write("CMakeLists.txt", "")
    host.toy.define("def cost(): return 1")
    monkeypatch.setattr(own, "read_declared", lambda *_: pytest.fail("the requirements were read"))
    monkeypatch.setattr(own, "take_inventory", lambda *_: pytest.fail("a Python was started"))
    assert gate().returncode == 0


@pytest.fixture
def plan(toy, monkeypatch, tmp_path):
    """What each side would have installed, and the notes, in an environment that is only described."""

    def compare(before, after, installed="torch==2.0", needs=None):
        packages = {
            name: Installed(version, "", (needs or {}).get(name, []), [name], "", "", "", [])
            for name, version in (one.split("==") for one in installed.split())
        }
        inventory = Inventory(packages, {"python_version": "3.11", "implementation_name": "cpython"}, [], "")
        monkeypatch.setattr(own, "take_inventory", lambda *_: inventory)
        for files in before, after:
            for name, text in files.items():
                toy.write(name, text)
            toy.commit()
        project, wanted, notes = find_project(toy.root), [], []
        revisions = [resolve(project, "HEAD~"), Revision("working tree", None)]

        def make(maker, _held):
            wanted[-1] = "; ".join(" ".join([want.argument, *want.options]) for want in maker.choice.wanted)
            return None, {}

        monkeypatch.setattr(overlay.OverlayMaker, "make", make)
        for revision in revisions:
            wanted.append("")
            supplier = own.Supplier(project, revision, revisions, "", {}, tmp_path, tmp_path, ExitStack(), print)
            notes += supplier.supply().notes
        compare.notes = " ".join(notes)
        return tuple(wanted)

    return compare


@pytest.mark.parametrize(
    "files",
    [
        {SETUP_ACTION: action("python -m pip install -q \\", "  'torch==VERSION' && echo done # A comment")},
        {SETUP_ACTION: action("uv pip install torch==$TORCH", env="TORCH: VERSION")},
        {SETUP_ACTION: action("V=VERSION", 'pip install "torch==${V}"')},
        {SETUP_ACTION: action("pip install -r ci/gpu.txt"), "ci/gpu.txt": "-r base.in", "ci/base.in": "torch==VERSION"},
        {
            SETUP_ACTION: action("pip install --constraint=ci/pins.txt -e '.[gpu]'"),
            "pyproject.toml": "[project.optional-dependencies]\ngpu = ['torch']",
            "ci/pins.txt": "torch==VERSION",
        },
        {".github/workflows/a.yml": "jobs: {a: {steps: [{run: pip install torch==VERSION && kernelwatch gate}]}}"},
        {"pyproject.toml": "[project]\ndependencies = ['torch==VERSION', 'torch==0.VERSION; os_name == \"nt\"']"},
        {"pyproject.toml": "[project.optional-dependencies]\ngpu = ['Torch == VERSION']"},
        {"pyproject.toml": "[dependency-groups]\nbench = ['torch==VERSION', {include-group = 'other'}]"},
        {"pyproject.toml": "[build-system]\nrequires = ['torch==VERSION']"},
        {"requirements.txt": "\ufeff# Pins\r\ntorch==VERSION \\\r\n    --hash=sha256:00\r\n-r requirements.txt\r\n"},
        {"requirements/cuda.txt": "torch==VERSION", "requirements/rocm.txt": "torch==0.VERSION"},
        {"constraints.txt": "torch==VERSION"},
        {"setup.py": "def needs():\n    return ['torch==VERSION']\nsetup(name='toy', install_requires=needs())"},
        {"setup.py": "V = 'VERSION'\nsetup(install_requires=[f'torch=={V}'])"},
        {"setup.py": "V: str = 'VERSION'\nPIN = '==' + V\nsetup(install_requires=['torch%s' % PIN])"},
        {"setup.py": "V = 'VERSION'\nsetup(install_requires=['torch=={}'.format(V)])"},
        {"benchmarks/requirements.txt": "torch==VERSION", "examples/requirements.txt": "torch==0.VERSION"},
        {"requirements/test/cuda.txt": "torch==VERSION", "requirements/docs/cuda.txt": "torch==0.VERSION"},
        {"pyproject.toml": "[tool.poetry.dependencies]\npython = '^3.9'\ntorch = {version = 'VERSION'}"},
        {"pyproject.toml": "[tool.poetry.group.bench.dependencies]\ntorch = 'VERSION'"},
        {"pyproject.toml": "[tool.poetry.dev-dependencies]\ntorch = 'VERSION'"},
        {
            "pyproject.toml": "[tool.poetry.dependencies]\ntorch = [{version = '0.VERSION', python = '<3.10 || 3.10'},"
            "{version = '0.VERSION', platform = 'win32'}, {version = 'VERSION', python = '^3.11', platform = 'linux'}]"
        },
        {"pixi.toml": "[pypi-dependencies]\ntorch = '==VERSION'"},
        {
            "pixi.toml": "[pypi-dependencies]\ntorch = '==0.VERSION'\n"
            "[target.linux.pypi-dependencies]\ntorch = '==VERSION'"
        },
        {"pixi.toml": "[feature.gpu.target.unix.dependencies]\npytorch = '==VERSION'"},
        {"pyproject.toml": "[tool.pixi.dependencies]\npytorch = '==VERSION'\ncuda = '12.*'"},
        {"uv.lock": locked("0.VERSION", f"resolution-markers = [{OLD}]") + locked("VERSION", f"markers = {NEW}")},
        {"pdm.lock": locked("0.VERSION", f"marker = {OLD}") + locked("VERSION", "marker = 'extra == \"gpu\"'")},
        {"uv.lock": locked("0.VERSION", f"source = {{registry = '{TORCH_INDEX}/cpu'}}") + locked("VERSION")},
        {"setup.cfg": "[options]\ninstall_requires =\n    torch==VERSION"},
        {
            "uv.lock": "[[package]]\nname = 'torch'\nversion = 'VERSION'\nsource = {registry = 'https://pypi.org/simple'}"
        },
        {"environment.yml": "dependencies:\n  - pytorch::pytorch==VERSION\n  - pip: [absent==VERSION]"},
        {"asv.conf.json": '{"environment_type": "existing", "matrix": {"req": {"pip+torch": ["VERSION"]}}}'},
    ],
    ids=lambda files: list(files)[-1],
)
def test_a_pin_is_found_wherever_it_lives(plan, files):
    before, after = ({name: text.replace("VERSION", one) for name, text in files.items()} for one in COSTS)
    assert plan(before, after) == ("torch==1.0", "")


@pytest.mark.parametrize(
    ("before", "after", "installed", "wanted"),
    [
        ("torch==1.0", "torch==2.0", "torch==1.0+cu128", ("", "torch==2.0")),
        ("torch==1.0", "torch==2.0", "torch==3.0", ("torch==1.0", "torch==2.0")),
        ("torch==1.0 a==1", "torch==1.0 a==2", "torch==3.0 a==2", ("a==1", "")),
        ("torch>=1.0", "torch>=1.5", "torch==2.0", ("", "")),
        ("torch<2", "torch<3", "torch==2.0", ("torch<2", "")),
        ("torch", "torch==1.0", "torch==1.0", ("torch --upgrade", "")),
        ("torch removed", "torch", "torch==2.0", ("removed", "")),
        ("unused==1", "unused==2", "torch==2.0", ("", "")),
        ("torch", "torch triton==9", "torch==2.0 triton==9", ("triton==3", "")),
        ("a@git+https://f.invalid/a@v1", "a==2", "a==2", ("a @ git+https://f.invalid/a@v1", "")),
        (
            f"torch==2.0 -i {TORCH_INDEX}/cu126",
            f"torch==2.0 -i {TORCH_INDEX}/cu130",
            "torch==2.0+cu130",
            (f"torch==2.0 --index-url {TORCH_INDEX}/cu126", ""),
        ),
        ("torch==2.0", f"torch==2.0 -i {TORCH_INDEX}/cu130", "torch==2.0+cu130", ("torch==2.0", "")),
    ],
)
def test_only_what_differs_and_is_not_there_gets_installed(plan, before, after, installed, wanted):
    files = ({SETUP_ACTION: action(f"pip install {words}")} for words in (before, after))
    assert plan(*files, installed, needs={"torch": ["triton==3"]}) == wanted


@pytest.mark.parametrize(
    ("installed", "wanted", "note"),
    [("", "lib[fast]==1.0", ""), ("turbo==1", "lib[fast]==1.0", "doing without turbo"), ("turbo==2", "", "without")],
)
def test_an_extra_is_installed_unless_what_it_needs_is_there(plan, installed, wanted, note):
    files = ({"requirements.txt": text} for text in ("lib==1.0", "lib[fast]==1.0"))
    assert plan(*files, f"lib==1.0 {installed}", {"lib": ["turbo>=2; extra == 'fast'"]}) == ("", wanted)
    assert note in plan.notes and bool(note) == bool(plan.notes)


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("{index = 'own'}", "lib==1.0 --index-url https://own.invalid"),
        ("[{index = 'own', marker = 'os_name == \"nt\"'}, {index = 'own', extra = 'a'}]", "lib==1.0"),
        ("{git = 'https://f.invalid/lib', tag = 'vVERSION'}", "lib @ git+https://f.invalid/lib@v1.0"),
        ("{workspace = true}", ""),
    ],
)
def test_a_package_comes_from_where_uv_takes_it(plan, source, wanted):
    text = "[project]\ndependencies = ['Lib==VERSION']\n[[tool.uv.index]]\nname = 'own'\nurl = 'https://own.invalid'"
    text += f"\n[tool.uv.sources]\nlib = {source}"
    assert plan(*({"pyproject.toml": text.replace("VERSION", one)} for one in COSTS), "lib==2.0")[0] == wanted


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("-i https://me:pw@own.invalid\nadded", "-f w --index-url https://${L:+$L@}own.invalid -- added"),
        (f"-i {TORCH_INDEX}/cpu\n-f wheels\ntorch==2.0", "-f w --find-links wheels -- torch==2.0"),
        (f"-i {TORCH_INDEX}/cpu\ntorch==2.0+cpu", f"-f w --index-url {TORCH_INDEX}/cpu -- torch==2.0+cpu"),
        ("lib[fast]", "-f w -- lib[fast]"),
    ],
)
def test_a_runner_takes_a_files_own_index_and_extras(toy, monkeypatch, text, words):
    inventory = Inventory({"lib": Installed("1", "", ["turbo; extra == 'fast'"], [], "", "", "", [])}, {}, [], "")
    calls = []
    monkeypatch.setattr(declared_install, "take_inventory", lambda *_: inventory)
    monkeypatch.setattr(declared_install, "shell_line", lambda given: calls.append(" ".join(given[4:])) or "true")
    toy.write("requirements.txt", text)
    declared_install.install_declared(find_project(toy.root), (), (), ["-f", "w"], print)
    assert [call.replace("KERNELWATCH_LOGIN_OWN_INVALID", "L") for call in calls] == [words]


@pytest.mark.parametrize("use", ["import lib", "import os, lib.part as p", "from lib import a", "import_module('lib')"])
def test_only_a_tool_that_nothing_imports_is_not_installed(plan, use):
    before, after = ({"constraints.txt": f"linter=={one}\nlib=={one}", "src/a.py": use} for one in COSTS)
    assert plan(before, after, "linter==2.0 lib==2.0") == ("lib==1.0", "")
    assert "Not measured: the change to linter," in plan.notes


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("uv.lock", "[[package]]\nname = 'lib'\nversion = 'VERSION'"),
        ("poetry.lock", "[[package]]\nname = 'lib'\nversion = 'VERSION'"),
        ("setup.py", "setup(install_requires=['lib==VERSION'])"),
        ("setup.cfg", "[options]\ninstall_requires = lib==VERSION"),
        ("pyproject.toml", "[project.optional-dependencies]\ngpu = ['lib==VERSION']\nany = ['lib']"),
        ("requirements/gpu.txt", "lib==VERSION"),
        ("environment.yml", "dependencies: [lib==VERSION]"),
    ],
)
def test_an_upgrade_is_measured_when_the_environment_lags_behind_both_sides(plan, name, text):
    stale = {SETUP_ACTION: action("pip install lib==1.0")}
    before, after = (stale | {name: text.replace("VERSION", one)} for one in ("2.0", "3.0"))
    assert plan(before, after, "lib==1.0") == ("lib==2.0", "lib==3.0")
    assert "Not measured" not in plan.notes


@pytest.mark.parametrize(
    "files",
    [
        {"requirements/cuda.txt": "torch==2.0", "requirements/rocm.txt": "torch==0.VERSION"},
        {"requirements.txt": "torch==2.0", "requirements-rocm.txt": "torch==0.VERSION"},
        {"pyproject.toml": "[project.optional-dependencies]\ncuda = ['torch==2.0']\nrocm = ['torch==0.VERSION']"},
    ],
)
def test_a_list_for_other_hardware_is_not_installed(plan, files):
    before, after = ({name: text.replace("VERSION", one) for name, text in files.items()} for one in COSTS)
    assert plan(before, after) == ("", "")
    assert plan.notes.startswith("Not measured: the change to torch.")


@pytest.mark.parametrize(
    ("python", "applies"),
    [
        *((one, True) for one in ("*", "3.11", "3.11.*", "~3.11", "~=3.9", "^3.8", ">=3.9 <3.12", "<3.9 | >=3.11.2")),
        *((one, False) for one in ("3.10", "~3.10", "~=3.10.1", "^3.12", ">= 3.10, != 3.11.4", "<3.9 || >=3.11.5")),
    ],
)
def test_poetrys_limit_on_the_python_becomes_a_marker(python, applies):
    (text,) = of_poetry({"lib": {"version": "1.0", "python": python}})
    inventory = Inventory({}, {"python_version": "3.11", "python_full_version": "3.11.4"}, [], "")
    assert inventory.applies(Requirement(text)) == applies


def test_a_locks_entry_for_another_python_is_not_installed(plan):
    forks = (locked(f"0.{one}", f"resolution-markers = [{OLD}]") + locked("2.0", f"markers = {NEW}") for one in COSTS)
    assert plan(*({"uv.lock": text} for text in forks)) == ("", "")


@pytest.mark.parametrize(
    ("limit", "allowed", "refused"),
    [
        ("^1.2", "1.2 1.9", "1.1 2.0"),
        ("^0.2.3", "0.2.9", "0.2.2 0.3"),
        ("~1.2.3", "1.2.4", "1.3"),
        ("1.2.*", "1.2.1", "1.3"),
        (">= 1, < 2", "1.5", "2"),
        (">=1 <2", "1.5", "0.9 2"),
    ],
)
def test_poetrys_limits_mean_what_they_do_there(limit, allowed, refused):
    (text,) = of_poetry({"lib": limit})
    assert list(Requirement(text).specifier.filter(f"{allowed} {refused}".split())) == allowed.split()


def test_a_dropped_requirement_that_is_still_installed_is_not_called_measured(plan):
    assert plan({"requirements.txt": "lib==2.0"}, {"requirements.txt": ""}, "lib==2.0") == ("", "")
    assert plan.notes.startswith("Not measured: doing without lib.")


@pytest.mark.slow
def test_a_repository_that_is_named_otherwise_than_its_package_is_each_sides_own(host, gate, new_toy):
    source = new_toy()
    source.write("pyproject.toml", "[build-system]\nrequires = []\nbuild-backend = 'copier'\nbackend-path = ['.']")
    for version in COSTS:
        built = wheel(host.wheels, "codegen", version)
        copy = f"import shutil\ndef build_wheel(to, *_, **__): shutil.copy({str(built)!r}, to); return {built.name!r}"
        source.write("copier.py", copy)
        host.toy.write("requirements.txt", f"git+{source.root.as_uri()}@{source.commit()}")
        host.toy.commit()
    host.install(engine="2.0")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", host.site]
    subprocess.run([*pip, "-r", host.toy.root / "requirements.txt"], check=True)
    assert values(gate(base="HEAD~")) == (151, 151.5)


@pytest.mark.slow
def test_a_runner_follows_the_projects_pins_once_those_of_its_action_are_old(host, cli, tmp_path, monkeypatch):
    venv.create(tmp_path / "runner", symlinks=True, with_pip=True)
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.setenv("PATH", f"{tmp_path}/runner/bin{os.pathsep}{os.environ['PATH']}")
    for name in "added", "private", "unasked":
        wheel(host.wheels, name, "1.0")

    def installed():
        return set(subprocess.check_output(["python", "-m", "pip", "freeze"], text=True).split())

    subprocess.run(["python", "-m", "pip", "install", "--quiet", "engine==1.0"], check=True)
    host.toy.write(SETUP_ACTION, action("pip install engine==1.0"))
    host.toy.write("pyproject.toml", "[project]\nname = 'toy'\ndependencies = ['engine>=2', 'private']")
    host.toy.write("requirements.txt", "-i https://elsewhere.invalid\nadded\nnowhere\n-e .")
    host.toy.write("constraints.txt", "unasked==1.0")
    done = cli("ci", "install", "--except", "private", "--find-links", host.wheels)
    assert done.returncode == 0 and "cannot install nowhere" in done.stderr
    assert installed() == {"engine==2.0", "codegen==2.0", "added==1.0"}

    host.toy.write("requirements.txt", "")
    wheel(host.wheels, "added", "2.0")
    host.toy.write("uv.lock", "".join(locked("2.0").replace("torch", name) for name in ("added", "unasked")))
    assert cli("ci", "install", "--also", "uv.lock", "--except", "private").returncode == 0
    assert installed() == {"engine==2.0", "codegen==2.0", "added==2.0"}

    host.toy.write("constraints.txt", "codegen==3.0")
    done = cli("ci", "install", "--except", "private")
    assert done.returncode == 2 and "to stay with codegen 2.0, add `--except codegen`" in done.stderr


def test_a_changed_pin_wins_over_a_stale_one_and_the_report_says_so(plan):
    before, after = ({SETUP_ACTION: action("pip install torch==1.0"), "setup.py": f"'torch=={one}'"} for one in COSTS)
    assert plan(before, after, "torch==1.0") == ("", "torch==2.0")
    assert f"{SETUP_ACTION} still asks for torch==1.0" in plan.notes


@pytest.mark.parametrize(
    ("name", "before", "after", "note"),
    [
        (SETUP_ACTION, action("true"), action("true", python="3.13"), "python-version 3.12, python-version 3.13"),
        (SETUP_ACTION, action("conda install cuda=12"), action("conda install cuda=13"), "conda install cuda=13"),
        ("requirements-new.txt", "", "torch==0.2", "the change to torch"),
        ("setup.py", *(f"[f'{{n}}=={{v}}' for n, v in dict(torch='{one}').items()]" for one in COSTS), "1.0, 2.0"),
    ],
)
def test_a_change_that_no_side_can_be_given_is_reported(plan, name, before, after, note):
    assert plan({name: before}, {name: after}) == ("", "")
    assert plan.notes.startswith("Not measured") and note in plan.notes


@pytest.mark.parametrize(
    ("limits", "can"),
    [("==2.1 >=2", True), (">2 <2.0.1", True), ("==2.* !=2.0", True), ("<2 >=2", False), ("==2.1+cu1 ==2.2", False)],
)
def test_limits_that_contradict_each_other_are_recognised(limits, can):
    assert can_all_be_met(Ask(Requirement(f"a{one}"), "") for one in limits.split()) == can


def test_the_cache_keeps_the_latest_and_those_in_use(tmp_path):
    for age in range(overlay.MOST_KEPT + 2):
        (tmp_path / str(age)).mkdir()
        (tmp_path / f"{age}.used").touch()
        os.utime(tmp_path / f"{age}.used", (1000 - age,) * 2)
    with (tmp_path / f"{age}.used").open() as lock:
        overlay.fcntl.flock(lock, overlay.fcntl.LOCK_SH)
        overlay._evict(tmp_path)
    assert sorted(int(path.name) for path in tmp_path.iterdir() if path.is_dir()) == [*range(overlay.MOST_KEPT), age]
