import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import triton

import solder
from solder.runtime import cache


@pytest.fixture(autouse=True)
def empty_cache(isolated, tmp_path, monkeypatch):
    monkeypatch.setenv("SOLDER_CACHE_DIR", str(tmp_path / "cache"))


def entries(kind):
    return sorted(path.name for path in (cache.directory() / kind).iterdir())


def run(fn, *args, **options):
    torch.compiler.reset()
    return torch.compile(fn, backend="solder", options=options or None)(*args)


def test_a_second_compilation_schedules_and_builds_nothing(monkeypatch):
    run(lambda x: x * 2, torch.ones(4))
    shutil.rmtree(cache.directory() / "traced")
    monkeypatch.setattr("solder.pipeline.schedule", None)
    monkeypatch.setattr("solder.runtime.cpp._run", None)
    assert run(lambda x: x * 2, torch.ones(4)).tolist() == [2] * 4


def test_whatever_changes_the_code_changes_the_key():
    x = torch.ones(4, 4)
    calls = [(lambda x: x * 0.0, x), (lambda x: x * -0.0, x), (lambda x: x.cumsum(0), x), (lambda x: x.cumsum(1), x)]
    calls += [(calls[0][0], other) for other in (x.t(), x.double(), x[:3])]
    for fn, arg in calls:
        run(fn, arg)
    run(*calls[0], target="triton")
    assert len(entries("graph")) == len(calls) + 1


@pytest.mark.slow
def test_an_edit_to_the_compiler_misses_the_graph_but_keeps_the_machine_code(tmp_path):
    edited = shutil.copytree(Path(solder.__file__).parent, tmp_path / "edited" / "solder")
    with (edited / "schedule" / "fuse.py").open("a") as file:
        file.write("# A comment.\n")
    run(lambda x: x + 1, torch.ones(4))
    script = "import torch; torch.compile(lambda x: x + 1, backend='solder')(torch.ones(4))"
    subprocess.run([sys.executable, "-c", script], env={**os.environ, "PYTHONPATH": str(edited.parent)}, check=True)
    assert len(entries("traced")) == len(entries("graph")) == 2 and len(entries("cpp")) == 1


def test_concurrent_writers_all_get_the_first_whole_entry():
    all_writing = threading.Barrier(8)

    def write(number):
        def create(path):
            with path.open("w") as file:
                file.write(str(number))
                file.flush()
                all_writing.wait()
                file.write(" whole")

        return cache.read_text(cache.entry("tuning", "key", create))

    with ThreadPoolExecutor(8) as pool:
        (text,) = set(pool.map(write, range(8)))
    assert text.endswith(" whole") and entries("tuning") == ["key"]


def test_a_writer_that_fails_leaves_nothing():
    def create(path):
        path.write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.entry("graph", "key", create)
    assert entries("graph") == []


@pytest.mark.slow
def test_generated_code_is_the_same_in_every_process():
    script = """
import solder
from tests.solder.fuzz.generate import generate
from tests.solder.fuzz.program import tensors
for fuzzed in map(generate, range(3)):
    program, inputs = fuzzed.function(), tensors(fuzzed.inputs)
    print(fuzzed)
    print(solder.explain(program, *inputs), solder.explain(program, *inputs, arch="cpu"))
"""
    runs = [
        subprocess.Popen(
            [sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": seed}, stdout=subprocess.PIPE
        )
        for seed in "12"
    ]
    first, second = (process.communicate()[0] for process in runs)
    assert first == second and b"tl.store" in first


def test_operations_of_one_name_in_two_libraries_have_different_keys():
    for library, factor in (("solder_first", 2), ("solder_second", 3)):
        count = torch.library.custom_op(
            f"{library}::count", lambda x, n=factor: n, mutates_args=(), schema="(Tensor x) -> SymInt"
        )
        count.register_fake(lambda x: torch.library.get_ctx().new_dynamic_size())
        with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
            assert run(lambda x, count=count: x * count(x), torch.ones(2)).tolist() == [factor] * 2
    assert len(entries("graph")) == 2


DAMAGE = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "one bit flipped": lambda data: (
        data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :]
    ),
}


def damage(paths, how):
    originals = {path: path.read_bytes() for path in paths}
    assert originals
    for path, data in originals.items():
        path.unlink()  # A library that is loaded must keep its file.
        path.write_bytes(DAMAGE[how](data))
    return originals


@pytest.mark.parametrize("how", DAMAGE)
def test_damaged_entries_are_rebuilt(how):
    run(torch.neg, torch.arange(3))
    originals = damage(cache.directory().glob("*/*.*"), how)
    assert run(torch.neg, torch.arange(3)).tolist() == [0, -1, -2]
    assert {path: path.read_bytes() for path in originals} == originals


def build_for_gpu():
    return solder.explain(torch.neg, torch.ones(8)).kernels[0].compiled


@pytest.mark.parametrize("how", DAMAGE)
def test_damaged_machine_code_is_rebuilt(how):
    sound = build_for_gpu().kernel
    damage(cache.directory().glob("machine-code/*"), how)
    assert build_for_gpu().kernel == sound
    assert all(cache.contains("machine-code", name) for name in entries("machine-code"))


def test_cached_machine_code_is_found_without_parsing_its_source(monkeypatch):
    sound = build_for_gpu().kernel
    monkeypatch.setattr("solder.runtime.modules.execute", None)
    assert build_for_gpu().kernel == sound


def test_machine_code_is_what_triton_itself_makes(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    x = torch.ones(256, 256, dtype=torch.bfloat16)
    for kernel in solder.explain(lambda x: (x @ x).softmax(-1), x, options={"matmul": "template"}).kernels:
        ours = kernel.compiled
        theirs = triton.compile(ours.src, target=ours.metadata.target, options=ours.metadata._asdict())
        assert ours.asm["ptx"] == theirs.asm["ptx"]
        for field in ("name", "shared", "num_warps", "launch_pdl", "global_scratch_size", "profile_scratch_size"):
            assert getattr(ours.metadata, field) == getattr(theirs.metadata, field)
        assert (ours.metadata.tensordesc_meta or []) == (theirs.metadata.tensordesc_meta or [])


def test_another_toolchain_builds_its_own_machine_code(monkeypatch):
    build_for_gpu()
    monkeypatch.setenv("TRITON_DISABLE_LINE_INFO", "1")
    assert ".loc" not in build_for_gpu().asm["ptx"].split()
    monkeypatch.setattr("solder.runtime.machine_code._triton_version", lambda: "another")
    build_for_gpu()
    assert len(entries("machine-code")) == 3


def put(number):
    return cache.text_entry("source", cache.key(number), lambda: f"{number:>20000}")


def bytes_used():
    return sum(path.stat().st_size for path in cache.directory().rglob("*") if path.is_file())


def test_the_entries_used_longest_ago_are_evicted(monkeypatch):
    monkeypatch.setenv("SOLDER_CACHE_MB", "0.3")
    foreign = [put(0).with_name(name) for name in ("notes.py", "f" * 32)]
    for path in foreign:
        path.write_text("not an entry")
    for number in range(1, 60):
        put(number)
        assert bytes_used() <= 300_000
        if number % 8 == 0:
            assert cache.contains("source", cache.key(0))  # This is a use too.
    kept = [number for number in range(60) if cache.key(number) in entries("source")]
    assert len(kept) > 10 and kept == [0, *range(61 - len(kept), 60)]
    assert all(path.exists() for path in foreign)


def test_an_entry_outlasts_eviction_until_it_is_read(monkeypatch):
    monkeypatch.setenv("SOLDER_CACHE_MB", "0")

    def read_own(first):
        return [int(cache.read_text(put((first + step) % 12))) - (first + step) % 12 for step in range(100)]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(read_own, range(3))) == [[0] * 100] * 3


@pytest.mark.parametrize("target", ["cpp", "triton"])
def test_compiled_functions_outlive_their_entries(target, monkeypatch):
    monkeypatch.setenv("SOLDER_CACHE_MB", "0")
    compiled = torch.compile(lambda x: x + 1, backend="solder", options={"target": target})
    compiled(torch.ones(2))
    for number in range(5):
        put(number)
    assert entries("traced") == entries("graph") == [] and compiled(torch.ones(2)).tolist() == [2, 2]


def test_a_hit_does_not_list_the_cache(monkeypatch):
    put(0)
    monkeypatch.setenv("SOLDER_CACHE_MB", "0")
    monkeypatch.setattr("solder.runtime.eviction._evict", None)
    assert int(cache.read_text(put(0))) == 0


def test_a_limit_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("SOLDER_CACHE_MB", "1GB")
    with pytest.raises(solder.CompileError, match="SOLDER_CACHE_MB must be a number of megabytes, not '1GB'"):
        put(0)
