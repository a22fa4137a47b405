"""What `init` finds in a repository, and what it makes of it."""

import os
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path
from textwrap import dedent

import pytest
import yaml

from kernelwatch.adoption.workflows import SETUP
from kernelwatch.gate.extensions.detect import find_extensions
from kernelwatch.project import find_project
from kernelwatch.settings import read_settings
from tests.kernelwatch.test_init import contents

TIMES = "from triton.testing import do_bench\nprint(do_bench(print))\n"
HELPER = "import triton\ndef measure(f):\n    return triton.testing.do_bench(f)\ndef shapes():\n    return [1]\n"
FIXTURE = "def test_add(benchmark):\n    benchmark(sum, [1])\n"
DECLARED = "from kernelwatch.measure import benchmark\n@benchmark(inputs=list, reference=abs)\ndef track_abs(x): ...\n"
GOOGLE = """
    #include <benchmark/benchmark.h>
    static void Add(benchmark::State& state) { for (auto _ : state) {} }
    BENCHMARK(Add);
"""


class Repository:
    def __init__(self, root, cli):
        self.root, self._cli = root, cli

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(text if isinstance(text, bytes) else dedent(text).encode())

    def init(self, files):
        """Returns the commands. Each use also checks that a second run changes nothing."""
        self.write(files)
        done = self._cli("init")
        assert done.returncode == 0, done.stderr
        self.said, self.advice = " ".join(done.stderr.split()), done.stdout
        after = contents(self.root)
        assert self._cli("init").returncode == 0 and contents(self.root) == after
        return [command.text for command in read_settings(self.root).commands]

    def has(self, name):
        return (self.root / name).exists()

    @property
    def installs(self):
        return yaml.safe_load((self.root / SETUP).read_text())["runs"]["steps"][-1]["run"].split()[2:]


@pytest.fixture
def repo(tmp_path, monkeypatch, cli):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    monkeypatch.chdir(tmp_path)
    return Repository(tmp_path, cli)


@pytest.mark.parametrize(
    "script",
    [
        TIMES,
        "import triton as t\nfor n in 1, 2:\n    ms = t.testing.do_bench_cudagraph(print)\n",
        "from triton import testing\n@testing.perf_report([])\ndef bench(n): ...\nbench.run(print_data=True)\n",
        "from torch.utils import benchmark\ndef main():\n    benchmark.Timer().timeit(1)\n"
        "if __name__ == '__main__':\n    raise SystemExit(main())\n",
        "import sys, cuda.bench as bench\nbench.run_all_benchmarks(sys.argv)\n",
        "from utils import measure as m\nm(print)\n",
        "from utils import *\nclass Case:\n    def run(self):\n        measure(print)\nCase().run()\n",
        "from lib.utils import measure\nmeasure(print)\n",
        "import sys\nsys.path.append('tools/shared')\nimport timing\ntiming.measure(print)\n",
        f"import argparse\np = argparse.ArgumentParser()\np.add_argument('size', nargs='?')\n{TIMES}",
        f"import click\n@click.option('--n', required=True, default=1)\ndef main(n): ...\nmain()\n{TIMES}",
        f"import sys\nprint(sys.argv[1] if len(sys.argv) > 1 else 0)\n{TIMES}",
        f"try:\n    import absent_rival\nexcept ImportError:\n    pass\n{TIMES}",
        f"\ufeff{TIMES}".replace("\n", "\r\n"),
    ],
)
def test_a_script_that_reaches_a_timer_becomes_a_command(repo, script):
    helpers = {"benchmarks/utils.py": HELPER, "lib/utils/benchmark.py": HELPER, "tools/shared/timing.py": HELPER}
    library = {"lib/__init__.py": "", "lib/utils/__init__.py": "from .benchmark import measure"}
    files = helpers | library | {"requirements.txt": "click", "benchmarks/it's a.py": script.encode()}
    assert repo.init(files) == ["""python 'benchmarks/it'"'"'s a.py'"""]


@pytest.mark.parametrize(
    "files",
    [
        {"benchmarks/utils.py": HELPER, "benchmarks/plot.py": "from utils import shapes\nprint(shapes())"},
        {"benchmarks/a.py": "from triton.testing import do_bench\nprint('do_bench(f)')  # do_bench(f)"},
        {"benchmarks/a.py": "def do_bench(f): ...\ndo_bench(print)"},
        {"benchmarks/a.py": "import functools, triton\nbench = functools.partial(triton.testing.do_bench, rep=1)"},
        {"benchmarks/a.py": "import triton\n@triton.autotune([], do_bench=triton.testing.do_bench)\ndef k(): ...\nk()"},
        {"lib/__init__.py": HELPER.replace("measure", "matmul"), "benchmarks/a.py": "import lib\nlib.matmul(1)"},
        {"lib/__init__.py": "", "lib/kernel.py": TIMES, "tests/test_a.py": TIMES, "scripts/tune_gemm.py": TIMES},
        {"third_party/x/bench.py": TIMES, "env/pyvenv.cfg": "", "env/bench.py": TIMES},
        {"setup.py": "", "copy/setup.py": "", "copy/LICENSE": "", "copy/bench.py": TIMES},
        {".gitignore": "scratch/", "scratch/bench.py": TIMES, "bench.py": "print 'Python 2'", "bench_b.py": b"\0\xff"},
        {"tests/test_a.py": FIXTURE, "conftest.py": "import pytest\n@pytest.fixture\ndef benchmark(): ..."},
        {"tests/test_a.py": f"import pytest\n@pytest.mark.parametrize('benchmark', [print])\n{FIXTURE}"},
        {"benchmarks/util.py": "def time_it(f): ...\ndef time_now():\n    return 1\ndef time_all(): ...\ntime_all()"},
        {"a.cc": 'BENCHMARK("catch") {}', "b.cc": f"/*{GOOGLE}*/", "c.cc": f"{GOOGLE} RUN_ALL_TESTS();"},
        {"util/benchmark.h": "class State {};", "a.cc": '#include "util/benchmark.h"\nbenchmark::State\nBENCHMARK(a);'},
    ],
)
def test_what_is_no_benchmark_leaves_the_example(repo, files):
    assert repo.init(files) == []
    assert (find_project(repo.root).benchmark_dir / "example.py").exists() and not repo.has("pyproject.toml")


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (f"parser.add_argument('model')\n{TIMES}", "it needs arguments"),
        (f"parser.add_argument('--model', required=True)\n{TIMES}", "it needs arguments"),
        (f"import sys\nprint(sys.argv[1])\n{TIMES}", "it needs arguments"),
        (f"import sys\nif len(sys.argv) < 2:\n    sys.exit('usage')\n{TIMES}", "it needs arguments"),
        (f"import sys\nsize = int(sys.argv[1])\n{TIMES}", "it needs arguments"),
        (f"import os\nprint(os.environ['RANK'])\n{TIMES}", "it needs the variable RANK"),
        (f"import torch\ntorch.distributed.init_process_group()\n{TIMES}", "it runs on several processes"),
        (f"input()\n{TIMES}", "it reads standard input"),
        (f"import absent_rival\n{TIMES}", "it imports absent_rival, which is neither installed nor"),
        (f"from lib.removed import f\n{TIMES}", "it imports lib.removed, which the repository does not have"),
        (
            "import triton\np.add_argument('--bench', action='store_true')\n"
            "if args.bench:\n    triton.testing.do_bench(print)",
            "it times nothing without --bench",
        ),
    ],
)
def test_a_script_that_cannot_run_bare_is_named_and_no_example_stands_in(repo, code, reason):
    assert repo.init({"bench.py": code, "lib/__init__.py": ""}) == []
    assert f"left out bench.py: {reason}" in repo.said and "No benchmark is set up yet" in repo.advice
    assert not repo.has("asv.conf.json") and not repo.has("benchmarks")


def test_nothing_of_the_project_is_run(repo):
    trap = "open('ran', 'w')\n"
    files = {"bench.py": f"import lib.a\n{trap}{TIMES}", "lib/__init__.py": trap, "lib/a.py": trap, "setup.py": trap}
    assert repo.init(files) == ["python bench.py"] and not repo.has("ran")


def test_tutorials_count_only_where_there_are_no_benchmarks(repo):
    assert repo.init({"tutorials/01-add.py": TIMES}) == ["python tutorials/01-add.py"]
    (repo.root / "pyproject.toml").unlink()
    assert repo.init({"bench.py": TIMES}) == ["python bench.py"] and "left out tutorials/01-add.py" in repo.said


def test_a_script_that_imports_from_its_package_is_run_as_a_module(repo):
    scripts = {
        "perf/a.py": "from .utils import measure\nmeasure(1)",
        "perf/b.py": "import perf.utils as u\nu.measure(1)",
    }
    files = scripts | {"src/lib/__init__.py": "", "perf/utils.py": HELPER}
    assert repo.init(files) == ["python -m perf.a", "python -m perf.b"]


@pytest.mark.parametrize(
    "benchmarks",
    [
        {},
        {"benchmarks/b.py": "import lib\ndef time_f(): lib.f()"},
        {"pyproject.toml": "[tool.kernelwatch]\ncommands = ['python run.py']\n"},
    ],
)
def test_the_runners_get_the_projects_dependencies_whatever_the_benchmarks_import(repo, benchmarks):
    declared = '[project]\nname = "lib"\ndependencies = ["json5>=0.1"]\n' + benchmarks.get("pyproject.toml", "")
    repo.init(benchmarks | {"src/lib/__init__.py": "", "pyproject.toml": declared})
    assert f"json5=={metadata.version('json5')}" in repo.installs


@pytest.mark.parametrize(
    "benchmarks",
    [
        {"benchmarks/b.py": "import lib\ndef time_f(): lib.f()"},
        {
            "benchmarks/b.py": "import lib\ndef time_f(): lib.f()",
            "asv.conf.json": '{"version": 1, "repo": ".", "environment_type": "existing"}',
        },
        {"bench.py": f"import lib\n{TIMES}"},
        {"tests/test_a.py": f"import lib\n{FIXTURE}"},
    ],
)
def test_the_runners_get_what_the_projects_code_imports_wherever_it_is_declared(repo, benchmarks):
    library = {"src/lib/__init__.py": "from . import core", "src/lib/core.py": "import json5, _built"}
    repo.init(benchmarks | library | {"setup.py": "setup(install_requires=['json5'])"})
    assert f"json5=={metadata.version('json5')}" in repo.installs and "_built" not in repo.said + repo.advice


def test_a_project_of_commands_gets_its_own_workflows_and_advice(repo):
    declared = '[project]\nname = "lib"\ndependencies = ["json5>=0.1", "absent[x]>=2", "evil ${{ github.token }}"]\n'
    files = {"bench.py": f"import yaml\n{TIMES}", "tests/test_a.py": FIXTURE, "pyproject.toml": declared}
    assert repo.init(files) == ["python bench.py", "pytest tests/test_a.py --benchmark-only"]
    assert not find_project(repo.root).uses_asv and (repo.root / ".gitignore").read_text() == ".asv/\n"
    assert sorted(os.listdir(repo.root / ".github/workflows")) == [
        f"kernelwatch-{name}.yml" for name in ("daily", "gate", "history", "report")
    ]
    pins = {f"{name}=={metadata.version(name)}" for name in ("pytest", "pytest-benchmark", "json5", "PyYAML")}
    assert pins | {"'absent[x]>=2'"} <= set(repo.installs) and "evil" not in " ".join(repo.installs)
    assert "kernelwatch record" in repo.advice and "asv run" not in repo.advice


@pytest.mark.parametrize(
    ("files", "paths"),
    [
        ({"tests/perf/a/test_a.py": FIXTURE, "tests/perf/test_b.py": FIXTURE, "tests/test_c.py": ""}, "tests/perf"),
        ({"benchmarks/test_a.py": FIXTURE, "benchmarks/test_b.py": ""}, "benchmarks/test_a.py"),
        ({"bench/bench_a.py": FIXTURE}, "bench/bench_a.py"),
        ({"bench/bench_a.py": FIXTURE, "pytest.ini": "[pytest]\npython_files = bench_*.py"}, "bench"),
    ],
)
def test_pytest_gets_the_narrowest_paths(repo, files, paths):
    assert repo.init(files) == [f"pytest {paths} --benchmark-only"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        {"pytest.ini": "[pytest]\naddopts = -n 2 --benchmark-skip"},
        {"setup.cfg": '[tool:pytest]\naddopts = --benchmark-disable -m "not slow and not benchmark"'},
        {"pyproject.toml": '[tool.pytest.ini_options]\naddopts = ["-p", "no:benchmark", "--dist=load", "-nauto"]'},
    ],
)
def test_pytest_times_the_tests_whatever_addopts_says(repo, config):
    repo.init(config | {"test_a.py": f"import pytest\n@pytest.mark.benchmark(max_time=0.01)\n{FIXTURE}"})
    [command] = read_settings(repo.root).commands
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    done = subprocess.run([sys.executable, "-m", *command.words], capture_output=True, text=True, env=variables)
    assert done.returncode == 0 and "benchmark: 1 tests" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("code", [DECLARED, "class Suite:\n    params = [1]\n    def time_a(self, n): ..."])
def test_a_folder_of_benchmarks_becomes_the_suite(repo, code):
    guarded = "import triton\nif __name__ == '__main__':\n    triton.testing.do_bench(print)"
    assert repo.init({"perf/a.py": code, "perf/deep/b.py": code, "perf/c.py": guarded}) == ["python perf/c.py"]
    assert find_project(repo.root).benchmark_dir == repo.root / "perf"
    assert repo.has("perf/__init__.py") and repo.has("perf/deep/__init__.py") and not repo.has("perf/example.py")
    assert repo.has(".github/workflows/kernelwatch-diff.yml")
    assert "asv run" in repo.advice and "kernelwatch record" in repo.advice


@pytest.mark.parametrize(
    "neighbour",
    [TIMES, "def main(): ...\nmain()", "args = parser.parse_args()", "import absent_rival", "def time_it(f): ...", "("],
)
def test_a_folder_that_asv_cannot_import_is_set_up_once_the_benchmarks_have_moved(repo, neighbour):
    repo.init({"benchmarks/a.py": DECLARED, "benchmarks/b.py": neighbour})
    assert "left out benchmarks/a.py: asv" in repo.said and "benchmarks/b.py" in repo.said
    assert not repo.has("asv.conf.json") and not repo.has("benchmarks/__init__.py")
    (repo.root / "benchmarks/a.py").unlink()
    repo.init({"asv_benchmarks/a.py": DECLARED})
    assert find_project(repo.root).benchmark_dir.name == "asv_benchmarks" and not repo.has("asv_benchmarks/example.py")


def test_an_asv_project_is_only_told_of_other_benchmarks(repo):
    files = {"asv.conf.json": "{}", "benchmarks/a.py": "def time_a(): ...", "bench.py": TIMES}
    assert repo.init(files) == [] and "did not add python bench.py" in repo.said


@pytest.mark.parametrize("commands", [[], ["python mine.py"]])
def test_commands_that_are_there_stay(repo, commands):
    assert repo.init({"pyproject.toml": f"[tool.kernelwatch]\ncommands = {commands}", "bench.py": TIMES}) == commands
    assert "did not add python bench.py" in repo.said and not repo.has("asv.conf.json")


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize(
    "before",
    [
        b"\xef\xbb\xbf# caf\xc3\xa9\n[tool.ruff]\nx   =  'a'  # why\n\n# About the project\n[project]\nname = 'a'",
        b"# caf\xe9\n[tool.kernelwatch]\nslowdown = '5%' # ours\n\n[tool.other]\ntext = '''\na\n'''\nx = nan\n",
        b"[tool.kernelwatch.benchmarks]\n'^a' = { slowdown = '9%' }\n[project]\nname = 'a'\n[tool.ruff]\n",
        b"[tool]\nkernelwatch.slowdown = '5%'\n",
        b"[tool]\nkernelwatch = { slowdown = '5%' }\n",
        b"tool.ruff.x = 1\n",
    ],
)
def test_the_rest_of_pyproject_keeps_every_byte(repo, before, newline):
    before = before.replace(b"\n", newline)
    repo.write({"pyproject.toml": before})
    (repo.root / "pyproject.toml").chmod(0o640)
    assert len(repo.init({"bench_a.py": TIMES, "bench_é.py": TIMES})) == 2
    after = (repo.root / "pyproject.toml").read_bytes()
    remaining = iter(after)
    assert all(byte in remaining for byte in before) and after.startswith(before[:3])
    assert after.count(b"\n") == after.count(newline) and (repo.root / "pyproject.toml").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("text", ["[project", "tool = 1", "[tool.kernelwatch]\nslowdown = 3", "a = 1".encode("utf-16")])
def test_a_broken_pyproject_is_refused_before_any_write(repo, cli, text):
    repo.write({"pyproject.toml": text, "bench.py": TIMES})
    before = contents(repo.root)
    done = cli("init")
    assert done.returncode == 2 and "pyproject.toml" in done.stderr and contents(repo.root) == before


def test_a_new_pyproject_leaves_the_build_to_setup_py(repo):
    setup = "from setuptools import Extension, setup\nsetup(ext_modules=[Extension('a', ['a.c'])])"
    assert repo.init({"setup.py": setup, "bench.py": TIMES}) == ["python bench.py"]
    assert list(tomllib.loads((repo.root / "pyproject.toml").read_text())) == ["tool"]
    [package] = find_extensions(repo.root, find_project(repo.root).source_dirs)
    assert package.backend is None and "ninja" in " ".join(repo.installs)


@pytest.mark.parametrize("setup", ["import torch", "try:\n    import torch\nexcept ImportError: ...", "import lib"])
def test_no_pyproject_is_made_where_it_would_hide_torch_from_setup_py(repo, setup):
    assert repo.init({"setup.py": setup, "lib/__init__.py": "import torch", "bench.py": TIMES}) == []
    assert "in isolation, without torch" in repo.said and not repo.has("pyproject.toml")
    assert repo.init({"README.md": "pip install --no-build-isolation ."}) == ["python bench.py"]


CMAKE = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.18)
        project(toy CXX)  # add_executable(commented plain.cc)
        option(TOY_BENCHMARKS "Build (them)" OFF)
        option(TOY_TESTS "" OFF)
        option(TOY_BENCHMARK_TUNING "" OFF)
        find_package(benchmark REQUIRED)
        list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
        include(Helpers)
        add_executable(tool tool.cc)
        if(WIN32)
          add_executable(windows plain.cc)
        elseif(TOY_BENCHMARKS AND NOT (ONLY_INSTALL OR APPLE))
          ADD_EXECUTABLE(plain "")
          target_sources(plain PRIVATE plain.cc)
          target_link_libraries(plain benchmark::benchmark_main)
          set_target_properties(plain PROPERTIES OUTPUT_NAME "plain one")
          add_subdirectory(bench)
        endif()
    """,
    "cmake/Helpers.cmake": """
        function(add_bench)
          cmake_parse_arguments(ARG "" "NAME" "SOURCES" ${ARGN})
          if(TOY_BENCHMARK_TUNING)
            return()
          endif()
          add_executable(${ARG_NAME} ${ARG_SOURCES})
          target_link_libraries(${ARG_NAME} benchmark::benchmark_main)
        endfunction()
    """,
    "bench/CMakeLists.txt": """
        file(GLOB sources CONFIGURE_DEPENDS *.cc)
        foreach(source IN LISTS sources)
          get_filename_component(name ${source} NAME_WE)
          string(REGEX REPLACE "^(.)$" "bench_\\\\1" name ${name})
          add_bench(NAME ${name} SOURCES ${source})
          set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
        endforeach()
    """,
    "tool.cc": "int main() {}",
    **dict.fromkeys(("plain.cc", "bench/a.cc", "bench/b.cc"), GOOGLE),
}


def test_cmake_targets_get_their_options_and_paths(repo):
    assert repo.init(CMAKE) == ["'build/plain one'", "build/bench/bench_a", "build/bin/bench_b"]
    assert [" ".join(step) for step in read_settings(repo.root).build] == [
        "cmake -S . -B build -DCMAKE_BUILD_TYPE=Release -DTOY_BENCHMARKS=ON",
        "cmake --build build --parallel --target plain bench_a bench_b",
    ]
    assert "left out" not in repo.said and "is not built" not in repo.said


@pytest.mark.slow
def test_cmake_builds_the_executables_where_init_says(repo, program):
    repo.init(CMAKE)
    settings = read_settings(repo.root)
    variables = os.environ | {"CMAKE_PREFIX_PATH": str(Path(program("hyperfine")).parents[1])}
    for step in settings.build:
        subprocess.run([program(step[0]), *step[1:]], env=variables, check=True)
    for command in settings.commands:
        assert subprocess.check_output([*command.words, "--benchmark_list_tests"], text=True) == "Add\n"
    assert len(settings.commands) == 3


def test_only_executables_whose_benchmarks_may_share_a_name_get_one(repo):
    sources = {"a": GOOGLE, "b": GOOGLE, "c": GOOGLE.replace("Add", "Sub"), "d": "benchmark::RegisterBenchmark(s, f);"}
    lists = "".join(f"add_executable({name} {name}.cc)\n" for name in sources)
    repo.init({f"{name}.cc": text for name, text in sources.items()} | {"CMakeLists.txt": lists})
    assert [command.name for command in read_settings(repo.root).commands] == ["a", "b", "", "d"]


@pytest.mark.slow
def test_the_gate_runs_what_init_has_set_up(repo, cli, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # It would turn the project's pytest-benchmark off.
    work = "import time\ndef work():\n    time.sleep({})\n"
    repo.init({"src/lib.py": work.format(0.001), "test_a.py": "import lib\n" + FIXTURE.replace("sum, [1]", "lib.work")})
    for words in (
        ["add", "--all"],
        ["-c", "user.name=a", "-c", "user.email=a@example.invalid", "commit", "-qm", "Start"],
    ):
        subprocess.run(["git", *words], check=True)
    repo.write({"src/lib.py": work.format(0.01)})
    done = cli("gate", "HEAD", "--budget", "0")
    assert done.returncode == 1 and "test_a.test_add" in done.stdout, done.stdout + done.stderr


def test_nvbench_below_the_top_is_built_beside_a_build_folder_of_the_projects(repo):
    files = {"cpp/CMakeLists.txt": "add_executable(a a.cu)", "cpp/a.cu": "NVBENCH_BENCH(a);", "cpp/build/ci.sh": ""}
    assert repo.init(files | {".gitmodules": ""}) == ["cpp/build-benchmarks/a"]
    assert "submodules: recursive" in (repo.root / ".github/workflows/kernelwatch-gate.yml").read_text()


@pytest.mark.parametrize(
    ("lists", "reason"),
    [
        ("", "found no CMake target"),
        ("function(f)\nf()\nf()\nendfunction()\nf()\nif(", "found no CMake target"),
        ("find_package(MKL)\nif(MKL_FOUND)\nadd_executable(a a.cc)\nendif()", "cannot tell whether"),
        ("if(NOT MKL_FOUND)\nreturn()\nendif()\nadd_executable(a a.cc)", "cannot tell whether"),
        ("add_executable(a_${ARCH} a.cc)", "cannot work out the name"),
        ("set(CMAKE_RUNTIME_OUTPUT_DIRECTORY $ENV{OUT})\nadd_executable(a a.cc)", "cannot work out where"),
    ],
)
def test_a_target_that_reading_cannot_settle_is_left_to_the_user(repo, lists, reason):
    assert repo.init({"CMakeLists.txt": lists, "a.cc": GOOGLE}) == []
    assert f"left out a.cc: it uses Google Benchmark, but init {reason}" in repo.said
